// SPDX-License-Identifier: GPL-2.0
/* The first of three objects, which tests split one by one: it calls the other two. */

#include <linux/uaccess.h>

#include "parts.h"

static DEFINE_STATIC_KEY_FALSE(never);
static const char *(*volatile pointer)(void) = parts_split;

/* parts_split.c has a namesake. */
static noinline const char *where(void)
{
	return THIS_COPY;
}

CASE(calls)
{
	/* These leave notes for objtool, and entries in the kernel's tables. */
	WARN_ON(irqs_disabled());
	if (static_branch_unlikely(&never))
		BUG();
	seq_printf(out, "%s %s %s %s %s %s\n", where(), parts_split(), parts_plain(),
		   parts_overridden(), parts_weak(), pointer());
	return 0;
}

CASE(count)
{
	seq_printf(out, "%d\n", parts_calls);
	return 0;
}

CASE(recurse)
{
	seq_printf(out, "%ld\n", parts_recurse(1000));
	return 0;
}

static const struct specimen_case cases[] = { LISTED(calls), LISTED(count), LISTED(recurse) };

static int __init parts_init(void)
{
	return add_cases(cases, ARRAY_SIZE(cases));
}
module_init(parts_init);

static void __exit parts_exit(void)
{
	remove_proc_subtree(KBUILD_MODNAME, NULL);
}
module_exit(parts_exit);

MODULE_DESCRIPTION("Linked from split and unsplit objects, for elfsplit's tests");
MODULE_LICENSE("GPL");
