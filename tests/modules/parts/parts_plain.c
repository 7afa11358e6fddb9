// SPDX-License-Identifier: GPL-2.0
/* The object that is never split. */

#include "parts.h"

const char *parts_plain(void)
{
	return THIS_COPY;
}

const char *parts_overridden(void)
{
	return "strong";
}
