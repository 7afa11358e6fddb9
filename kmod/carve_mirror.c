// SPDX-License-Identifier: GPL-2.0
/*
 * The kernel's copy of the stack of moved code, which every pointer to that stack points into.
 *
 * Each side takes over only what the other has changed. So the kernel may change a completion or a
 * wait queue's entry there at any time, and the program cannot, other than through these checks.
 */

#include "carving.h"

/* Before a request that may use the stack. */
void elfsplit_merge_stack(struct elfsplit_upcall *call, const u64 *stack)
{
	struct elfsplit_mirror *mirror = call->mirror;
	unsigned int i, byte;

	call->has_shared_stack = true;
	for (i = call->shared_from; i < ELFSPLIT_STACK_END; i++) {
		u64 old = mirror->agreed[i], new = stack[i];

		if (likely(new == old))
			continue;
		mirror->agreed[i] = new;
		/* No refusal, as it may be left from an earlier call, in a variable that is not set yet. */
		if (new >= __START_KERNEL_map && new < MODULES_END && !elfsplit_is_known(call, new) &&
		    elfsplit_is_function(new))
			new = 0;
		if (cmpxchg(&mirror->words[i], old, new) == old)
			continue;
		for (byte = 0; byte < sizeof(u64); byte++) {
			if ((u8)((old ^ new) >> 8 * byte))
				WRITE_ONCE(((u8 *)&mirror->words[i])[byte], new >> 8 * byte);
		}
	}
}

/* After it: writes the index and the value of each word that the kernel has changed, and counts them. */
long elfsplit_list_stack_changes(struct elfsplit_upcall *call, u64 *pairs)
{
	struct elfsplit_mirror *mirror = call->mirror;
	unsigned int i;
	long count = 0;

	for (i = call->shared_from; i < ELFSPLIT_STACK_END; i++) {
		u64 word = READ_ONCE(mirror->words[i]);

		if (likely(word == mirror->agreed[i]))
			continue;
		if (elfsplit_grant(call, ELFSPLIT_FROM_FRAME, word))
			return -ENOMEM;
		mirror->agreed[i] = word;
		pairs[2 * count] = i;
		pairs[2 * count++ + 1] = word;
	}
	return count;
}
