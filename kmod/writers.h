/* SPDX-License-Identifier: GPL-2.0 */
/* Writer sets, in a split kernel that has them. docs/writer-sets.md describes the checks. */
#ifndef ELFSPLIT_WRITERS_H
#define ELFSPLIT_WRITERS_H

#include "isolation.h"

/* A note is a bit, chosen by the top bits of (word ^ value << 32) * FACTOR. */
#define ELFSPLIT_NOTE_BITS	23
#define ELFSPLIT_NOTE_FACTOR	0x61c8864680b583eb

#if !defined(__ASSEMBLY__) && ELFSPLIT_ISOLATES

/* isolate_writers.c */

extern unsigned long elfsplit_notes[];

unsigned long elfsplit_check_word(const unsigned long *pointer, unsigned long ip);
unsigned long elfsplit_count_checked_words(void);
unsigned int elfsplit_count_notes(void);

/* isolate_denial.c */

bool elfsplit_deny_kernel(struct elfsplit_isolated *isolated, unsigned long ip, const char *cause,
			  bool is_atomic);

#endif
#endif
