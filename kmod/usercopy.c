// SPDX-License-Identifier: GPL-2.0
/*
 * Hardened usercopy stops a copy of an object on the task's stack that lies below the stack
 * pointer. On a fresh stack every such object does. There the check is made to find no stack
 * object, so that the kernel holds the copy to the bounds of the stack's vmalloc area instead.
 */

#include <linux/ftrace.h>

#include "elfsplit.h"
#include "moving.h"

#ifdef CONFIG_HARDENED_USERCOPY

static struct elfsplit_direct_hook hook;

int elfsplit_hook_usercopy(void)
{
	void *check = elfsplit_find_function("check_stack_object");

	return check ? elfsplit_hook_directly(&hook, check, elfsplit_usercopy_trampoline) : -ENOENT;
}

void elfsplit_unhook_usercopy(void)
{
	elfsplit_unhook_directly(&hook, elfsplit_usercopy_trampoline);
}

#else

int elfsplit_hook_usercopy(void)
{
	return 0;
}

void elfsplit_unhook_usercopy(void)
{
}

#endif
