// SPDX-License-Identifier: GPL-2.0
/*
 * The replies that a call has had. Moved code has no state but its stack and registers, so a new program
 * that gets the same replies arrives where a killed one was, and nothing in the kernel happens twice.
 */

#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "carving.h"

/* In words. A longer log is dropped, and its call cannot be resumed. */
#define MAX_LENGTH (1 << 20)

/* The registers follow if its site has them, and then the changes of the stack. */
struct reply {
	u32 site;
	u16 changes;
	u8 answer, registers;
	u64 address, value;
	u64 more[];
};

#define WORDS(bytes) ((bytes) / sizeof(u64))

/* Makes room for more items. Reclaim must not call a module meanwhile. On NULL the old array stays. */
void *elfsplit_make_room(void *array, u32 *room, u32 used, u32 needed, size_t size)
{
	u32 new_room = 2 * (used + needed) + 64;
	unsigned int flags;
	void *new;

	if (likely(used + needed <= *room))
		return array;
	flags = memalloc_noio_save();
	new = kvmalloc_array(new_room, size, GFP_KERNEL);
	memalloc_noio_restore(flags);
	if (!new)
		return NULL;
	memcpy(new, array, used * size);
	kvfree(array);
	*room = new_room;
	return new;
}

/* Before the request has any effect. */
int elfsplit_reserve_reply(struct elfsplit_upcall *call)
{
	u32 shared = call->shared_from ? ELFSPLIT_STACK_END - call->shared_from : 0;
	u64 *log;

	if (call->log_length > MAX_LENGTH) {
		call->log_length = 0;
		call->log_position = 0;
		call->has_lost_log = true;
	}
	log = elfsplit_make_room(call->log, &call->log_room, call->log_length,
				 WORDS(sizeof(struct reply)) + ELFSPLIT_REGISTERS + 2 * shared, sizeof(u64));
	if (!log)
		return elfsplit_refuse(call, "memory is short", 0);
	call->log = log;
	return 0;
}

/* The request holds the reply by now. */
int elfsplit_log_reply(struct elfsplit_upcall *call, enum elfsplit_answer answer)
{
	const struct elfsplit_message *message = &call->request;
	struct reply *reply = (void *)(call->log + call->log_length);
	long changes = 0;

	*reply = (struct reply){ message->site, 0, answer, 0, message->address, message->value };
	if (elfsplit_has_registers(&call->carved->sites[message->site])) {
		reply->registers = ELFSPLIT_REGISTERS;
		memcpy(reply->more, message->registers, sizeof(message->registers));
	}
	if (call->shared_from)
		changes = elfsplit_list_stack_changes(call, reply->more + reply->registers);
	if (changes < 0)
		return changes;
	reply->changes = changes;
	call->log_length += WORDS(sizeof(*reply)) + reply->registers + 2 * changes;
	return 0;
}

/* Turns a request into the first reply that the thread has not had, and returns its answer. */
int elfsplit_next_reply(struct elfsplit_upcall *call, struct elfsplit_message *message, u64 *stack,
			bool *changes_stack)
{
	const struct reply *reply = (void *)(call->log + call->log_position);
	const u64 *change = reply->more + reply->registers, *end = change + 2 * reply->changes;

	if (reply->site != message->site || (!reply->registers && reply->address != message->address))
		return elfsplit_refuse(call, "the new program does not do what the old one did", 0);
	message->value = reply->value;
	if (reply->registers)
		memcpy(message->registers, reply->more, sizeof(message->registers));
	*changes_stack = reply->changes;
	for (; change < end; change += 2)
		stack[change[0]] = change[1];
	call->log_position = end - call->log;
	return reply->answer;
}
