// SPDX-License-Identifier: GPL-2.0
/* The object that is split too. */

#include "parts.h"

int parts_calls;
EXPORT_SYMBOL(parts_calls);

static noinline const char *where(void)
{
	parts_calls++;
	return THIS_COPY;
}

const char *parts_split(void)
{
	return where();
}
EXPORT_SYMBOL(parts_split);

const char *parts_exported(void)
{
	return THIS_COPY;
}
EXPORT_SYMBOL_NS_GPL(parts_exported, PARTS);

__weak const char *parts_overridden(void)
{
	return "weak";
}

__weak const char *parts_weak(void)
{
	return THIS_COPY;
}

long parts_recurse(long depth)
{
	volatile long frame[32] = { depth };

	return depth ? parts_recurse(depth - 1) + frame[0] : 0;
}
