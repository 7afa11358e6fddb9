// SPDX-License-Identifier: GPL-2.0
/* A module of one file, which its neighbour needs. */

#include "copies.h"
#include "specimen.h"

const char *copy_in_other_module(void)
{
	return THIS_COPY;
}
EXPORT_SYMBOL(copy_in_other_module);

MODULE_DESCRIPTION("A module of one file, for elfsplit's tests");
MODULE_LICENSE("GPL");
