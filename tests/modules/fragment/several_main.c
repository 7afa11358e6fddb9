// SPDX-License-Identifier: GPL-2.0
/* A module of several files. It tells which copy runs here, in its other file and next door. */

#include "copies.h"
#include "specimen.h"

CASE(copies)
{
	seq_printf(out, "%s %s %s\n", THIS_COPY, copy_in_other_file(), copy_in_other_module());
	return 0;
}

static const struct specimen_case cases[] = { LISTED(copies) };

static int __init several_init(void)
{
	return add_cases(cases, ARRAY_SIZE(cases));
}
module_init(several_init);

MODULE_DESCRIPTION("A module of several files, for elfsplit's tests");
MODULE_LICENSE("GPL");
