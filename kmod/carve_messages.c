// SPDX-License-Identifier: GPL-2.0
/* Copies a thread's message and its stack, once, and makes of them the request or the result of a call. */

#include <linux/nospec.h>
#include <linux/uaccess.h>

#include "carving.h"

#define field_end(member) offsetofend(struct elfsplit_message, member)

static bool names_stack(const struct elfsplit_server *thread, const u64 *values, unsigned int count)
{
	while (count--) {
		if (elfsplit_is_mirrored(thread->mirror, values[count]))
			return true;
	}
	return false;
}

/* After these, code expects others to see its stack, and to see what they have written there. */
static bool is_barrier(const struct elfsplit_message *message, const struct elfsplit_site *site)
{
	return site->flags & ELFSPLIT_SITE_LOCKED || message->address == message->task + offsetof(struct task_struct, __state);
}

/* Reads the stack if the request has arguments there, or may use it through a pointer. */
static const char *read_stack(struct elfsplit_server *thread, const struct elfsplit_site *site)
{
	struct elfsplit_message *message = &thread->message;
	bool is_call = site->kind >= ELFSPLIT_SITE_LIBRARY, shares;
	unsigned long depth;
	u32 first;

	/* A function that calls none may have a frame of half a word. */
	if (!is_call)
		message->sp = round_down(message->sp, sizeof(u64));
	depth = thread->stack_top - message->sp;
	if (elfsplit_has_registers(site))
		shares = names_stack(thread, message->registers, site->registers);
	else
		shares = names_stack(thread, &message->address, site->kind == ELFSPLIT_SITE_LOAD ? 1 : 2);
	shares |= thread->shares_stack && (is_call || is_barrier(message, site));
	if (!shares && !(is_call && site->size))
		return NULL;
	if (depth % sizeof(u64) || depth < ELFSPLIT_CARVED_WORDS * sizeof(u64) || depth >= ELFSPLIT_STACK_SIZE)
		return "its stack is exhausted";
	first = ELFSPLIT_STACK_END - depth / sizeof(u64);
	if (__copy_from_user(thread->stack + first, u64_to_user_ptr(message->sp), depth))
		return "its stack cannot be read";
	if (shares || names_stack(thread, thread->stack + first, site->size)) {
		thread->shares_stack = true;
		thread->shared_from = first;
	}
	return NULL;
}

/* Returns what is wrong with it, or NULL. */
const char *elfsplit_read_request(struct elfsplit_server *thread)
{
	struct elfsplit_message *message = &thread->message;

	thread->shared_from = 0;
	if (__copy_from_user(message, thread->own_message, field_end(registers)))
		return "its message cannot be read";
	if (message->site == ELFSPLIT_RETURN)
		return NULL;
	if (message->site >= thread->carved->carving->site_count)
		return "it names a site that the moved code does not have";
	message->site = array_index_nospec(message->site, thread->carved->carving->site_count);
	return read_stack(thread, &thread->carved->sites[message->site]);
}

static void take_result(struct elfsplit_upcall *call)
{
	const struct elfsplit_moved *function = &call->carved->functions[call->function];
	u64 *registers = call->request.registers;
	u8 size = elfsplit_result_size(function);

	if (call->log_position < call->log_length)
		elfsplit_refuse(call, "the new program does not do what the old one did", 0);
	if (size < 8 || !elfsplit_may_give(call, function->operands, registers[ELFSPLIT_RAX])) {
		if (size >= 8 && size != ELFSPLIT_UNKNOWN_RESULT)
			elfsplit_refuse(call, "it returns a pointer that it was not given", registers[ELFSPLIT_RAX]);
		registers[ELFSPLIT_RAX] = (u32)registers[ELFSPLIT_RAX];
	}
	if (size > 8 && !elfsplit_may_give(call, function->operands + 1, registers[ELFSPLIT_RDX]))
		registers[ELFSPLIT_RDX] = (u32)registers[ELFSPLIT_RDX];
}

/* Returns the stage that follows. While that is ELFSPLIT_RUNNING, the log has the reply. */
enum elfsplit_stage elfsplit_take_request(struct elfsplit_server *thread, struct elfsplit_upcall *call)
{
	const struct elfsplit_message *message = &thread->message;
	const struct elfsplit_site *site;

	if (message->site != ELFSPLIT_RETURN && call->log_position < call->log_length)
		return ELFSPLIT_RUNNING;
	memcpy(&call->request, message, field_end(registers));
	if (message->site == ELFSPLIT_RETURN) {
		take_result(call);
		return ELFSPLIT_ENDED;
	}
	site = &call->carved->sites[message->site];
	call->shared_from = thread->shared_from;
	if (call->shared_from)
		elfsplit_merge_stack(call, thread->stack);
	if (site->kind >= ELFSPLIT_SITE_LIBRARY && site->size) {
		memset(call->passed, 0, sizeof(call->passed));
		memcpy(call->passed, (void *)(thread->stack + ELFSPLIT_STACK_END) - (thread->stack_top - message->sp),
		       site->size * sizeof(u64));
	}
	if (!elfsplit_check_site(call)) {
		if (elfsplit_needs_caller(call))
			return ELFSPLIT_ASKED;
		call->accesses++;
		if (!elfsplit_serve_request(call))
			return ELFSPLIT_RUNNING;
	}
	call->failed_site = site;
	return ELFSPLIT_ENDED;
}
