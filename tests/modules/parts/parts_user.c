// SPDX-License-Identifier: GPL-2.0
/* Never split. It imports a function of parts.ko, and the twin of that export. */

#include "parts.h"

const char *parts_exported__hdn(void);

CASE(calls)
{
	seq_printf(out, "%s %s\n", parts_exported(), parts_exported__hdn());
	return 0;
}

static const struct specimen_case cases[] = { LISTED(calls) };

static int __init parts_user_init(void)
{
	return add_cases(cases, ARRAY_SIZE(cases));
}
module_init(parts_user_init);

static void __exit parts_user_exit(void)
{
	remove_proc_subtree(KBUILD_MODNAME, NULL);
}
module_exit(parts_user_exit);

MODULE_DESCRIPTION("Imports a hardened copy, for elfsplit's tests");
MODULE_IMPORT_NS(PARTS);
MODULE_LICENSE("GPL");
