// SPDX-License-Identifier: GPL-2.0
/*
 * Walks the running task's frames with the kernel's unwinder, and helps it over what it does not
 * know: far addresses, encrypted return addresses, entries and fresh stacks.
 */

#include <linux/uaccess.h>
#include <asm/unwind.h>

#include "elfsplit.h"
#include "moving.h"

#define MAX_FRAMES 4096

static unsigned long word_at(unsigned long address)
{
	unsigned long word;

	return get_kernel_nofault(word, (unsigned long *)address) ? 0 : word;
}

/* The type is one that x86-64 has no use for. */
static void admit_fresh_stack(struct unwind_state *state)
{
	struct stack_info *info = &state->stack_info;
	unsigned long next = (unsigned long)info->next_sp;

	if (elfsplit_in_arena(state->sp)) {
		info->type = STACK_TYPE_SOFTIRQ;
		info->end = (unsigned long *)(elfsplit_top_of(state->sp) + 1);
		info->begin = (void *)info->end - THREAD_SIZE;
	} else if (info->type == STACK_TYPE_IRQ && state->sp == (unsigned long)(info->end - 1) &&
		   elfsplit_in_arena(next)) {
		/* The next step reads both the interrupt's stack and the one that it interrupted. */
		info->end = (unsigned long *)(elfsplit_top_of(next) + 1);
	}
}

/* key is that of the frame before, which may have encrypted this address, and becomes this one's. */
static void locate(struct elfsplit_frame *frame, unsigned long ip, unsigned long *key)
{
	const struct elfsplit_mapping *mapping;

	if (!frame->has_registers && ip < __START_KERNEL_map && !elfsplit_find_mapping(ip, &mapping))
		ip ^= *key;
	frame->address = ip;
	frame->loaded_address = ip;
	*key = 0;
	if (elfsplit_find_mapping(ip, &mapping)) {
		frame->loaded_address -= mapping->distance;
		*key = mapping->key;
	}
}

static void note_entry(struct elfsplit_frame *frame)
{
	const char *back = frame->has_registers ? NULL : (const char *)frame->address;
	bool has_arguments = back == elfsplit_back_args || back == elfsplit_back_stack_args;
	unsigned long sp = frame->sp + (has_arguments ? ELFSPLIT_PASSED_WORDS * sizeof(long) : 0);

	if (back == elfsplit_back || back == elfsplit_back_args) {
		frame->handle = (unsigned long *)sp;
	} else if (back == elfsplit_back_stack || back == elfsplit_back_stack_args) {
		frame->stack = (struct elfsplit_stack_top *)sp;
		frame->handle = (unsigned long *)word_at(sp);
	}
}

/* Goes on for as long as visit returns true. */
noinline void elfsplit_walk_frames(bool (*visit)(const struct elfsplit_frame *frame, void *data), void *data)
{
	struct unwind_state state = { .task = current, .signal = true };
	unsigned long key = 0, flags;
	unsigned int count;

	local_irq_save(flags);
	if (elfsplit_in_arena(current_stack_pointer))
		asm volatile("lea (%%rip), %0; mov %%rsp, %1; mov %%rbp, %2"
			     : "=r" (state.ip), "=r" (state.sp), "=r" (state.bp));
	else
		unwind_start(&state, current, NULL, NULL);

	for (count = 0; count < MAX_FRAMES; count++) {
		struct elfsplit_frame frame = {
			.sp = state.sp,
			.has_registers = state.regs,
			.is_unreliable = unwind_error(&state),
			.is_hooked = !state.regs && word_at(state.sp - sizeof(long)) != state.ip,
		};

		admit_fresh_stack(&state);
		if (unwind_done(&state) || (state.regs && user_mode(state.regs)))
			break;
		locate(&frame, state.ip, &key);
		note_entry(&frame);
		if (!visit(&frame, data))
			break;
		if (frame.handle) {
			state.ip = word_at((unsigned long)&frame.handle[1]);
			state.sp = (unsigned long)&frame.handle[2];
		} else {
			state.ip = frame.loaded_address;
			if (!unwind_next_frame(&state))
				break;
		}
	}
	local_irq_restore(flags);
}

static bool abandon(const struct elfsplit_frame *frame, void *unused)
{
	struct elfsplit_handle __percpu *handle;

	if (frame->is_unreliable || !frame->handle)
		return !frame->is_unreliable;
	/* Once only, should the task oops on its way out. */
	handle = (struct elfsplit_handle __percpu __force *)xchg(frame->handle, 0);
	if (handle)
		this_cpu_inc(handle->exits);
	if (handle && frame->stack)
		elfsplit_abandon_stack(frame->stack);
	return true;
}

/* The running task will return from none of its entries. One that is not found stays open. */
void elfsplit_abandon_entries(void)
{
	if (elfsplit_arena.start)
		elfsplit_walk_frames(abandon, NULL);
}
