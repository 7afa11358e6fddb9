/* SPDX-License-Identifier: GPL-2.0 */
/* What the objects of parts.ko call each other by. Each function tells what ran. */
#ifndef PARTS_H
#define PARTS_H

#include "specimen.h"

const char *parts_split(void);
const char *parts_plain(void);
const char *parts_overridden(void);
const char *parts_weak(void);
const char *parts_exported(void);
long parts_recurse(long depth);

extern int parts_calls;

#endif
