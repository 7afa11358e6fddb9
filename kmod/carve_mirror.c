// SPDX-License-Identifier: GPL-2.0
/*
 * The kernel's copy of the stack of moved code, which every pointer to that stack points into.
 *
 * Each side takes over only what the other has changed. So the kernel may change a completion or a
 * wait queue's entry there at any time, and the program cannot, other than through these checks.
 */

#include "carving.h"

/* What arrives of a word that the program has put on its stack. It may be left from an earlier call, so none is refused. */
u64 elfsplit_stack_word(struct elfsplit_upcall *call, u64 word)
{
	bool is_code = word >= __START_KERNEL_map && word < MODULES_END;

	return is_code && !elfsplit_is_known(call, word) && elfsplit_is_function(call->carved, word) ? 0 : word;
}

/* Before a request that may use the stack. */
void elfsplit_merge_stack(struct elfsplit_upcall *call, const u64 *stack)
{
	struct elfsplit_mirror *mirror = call->mirror;
	unsigned int i, byte;

	call->has_shared_stack = true;
	call->own_word = NULL;
	for (i = call->shared_from; i < ELFSPLIT_STACK_END; i++) {
		u64 old = mirror->agreed[i], new = stack[i];

		if (likely(new == old))
			continue;
		mirror->agreed[i] = new;
		new = elfsplit_stack_word(call, new);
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
		if (&mirror->words[i] != call->own_word && elfsplit_grant(call, ELFSPLIT_FROM_FRAME, word))
			return -ENOMEM;
		mirror->agreed[i] = word;
		pairs[2 * count] = i;
		pairs[2 * count++ + 1] = word;
	}
	return count;
}
