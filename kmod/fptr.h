/* SPDX-License-Identifier: GPL-2.0 */
/* Judges the target of an indirect branch in hardened code. Only the entry of a function is good. */
#ifndef ELFSPLIT_FPTR_H
#define ELFSPLIT_FPTR_H

#include "elfsplit.h"

struct verdict {
	/* What is wrong with the target, or NULL. */
	const char *cause;
	/* Whether it stays good until a module comes or goes. */
	bool lasts;
	/* Whether it has an alternate address. */
	bool is_split;
};

#define GOOD		((struct verdict) { .lasts = true })
#define GOOD_AND_SPLIT	((struct verdict) { .lasts = true, .is_split = true })
#define GOOD_FOR_NOW	((struct verdict) { })
#define BAD(text)	((struct verdict) { .cause = "the pointer " text })
#define BAD_LOW(target)	((target) < PAGE_SIZE ? BAD("is null") : BAD("leads to user memory"))

/* fptr.c. The caller holds the RCU read lock. */

extern unsigned long elfsplit_good_targets[ELFSPLIT_TARGET_SETS][ELFSPLIT_TARGET_WAYS];

void elfsplit_remember_target(unsigned long target, unsigned int first_way);
bool elfsplit_judge_split(unsigned long target, struct verdict *verdict);
struct verdict elfsplit_judge_symbol(const char *name);

/* fptr_x86.c */

void elfsplit_check_target(unsigned long target, unsigned long ip);

#endif
