// SPDX-License-Identifier: GPL-2.0
/* Finds out, while it loads, whether a gate, a pointer check or a probe changes a register. */

#include "specimen.h"

typedef long target(void);

long call_filled(target *first, target *second);
long call_filled_unsplit(target *first, target *second);
target jump_to_second, find_changes, find_changes_unsplit;

/* The copy that ran, and for each kind of branch 0 or the bits that it changed. */
static const char *copy;
static long changes[5];

static noinline void note_copy(void)
{
	copy = THIS_COPY;
}

CASE(results)
{
	seq_printf(out, "%s %ld %ld %ld %ld %ld\n", copy, changes[0], changes[1], changes[2], changes[3],
		   changes[4]);
	return 0;
}

static int __init registers_init(void)
{
	static const struct specimen_case cases[] = { LISTED(results) };
	int round;

	/* The second round finds its targets in the cache. */
	for (round = 0; round < 2; round++) {
		changes[0] |= call_filled_unsplit(find_changes, NULL);
		changes[1] |= call_filled(find_changes, NULL);
		changes[2] |= call_filled(find_changes_unsplit, NULL);
		changes[3] |= call_filled(jump_to_second, find_changes);
		changes[4] |= call_filled(jump_to_second, find_changes_unsplit);
	}
	note_copy();
	return add_cases(cases, ARRAY_SIZE(cases));
}
module_init(registers_init);

static void __exit registers_exit(void)
{
	remove_proc_subtree(KBUILD_MODNAME, NULL);
}
module_exit(registers_exit);

MODULE_DESCRIPTION("Watches the registers for elfsplit's tests");
MODULE_LICENSE("GPL");
