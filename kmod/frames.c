// SPDX-License-Identifier: GPL-2.0
/*
 * Walks the running task's frames with the kernel's unwinder, and helps it over what it does not
 * know: far addresses, encrypted return addresses, entries and fresh stacks.
 */

#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <asm/text-patching.h>
#include <asm/unwind.h>

#include "elfsplit.h"
#include "moving.h"

#define MAX_FRAMES 4096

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

/* Where it needs no retpoline, the kernel shortens the call before a label, and pads it with NOPs. */
static bool returns_to(const struct elfsplit_frame *frame, const char *label)
{
	return !frame->has_registers && (unsigned long)label - frame->address < CALL_INSN_SIZE;
}

static void note_entry(struct elfsplit_frame *frame)
{
	bool has_arguments = returns_to(frame, elfsplit_back_args) ||
			     returns_to(frame, elfsplit_back_stack_args);
	unsigned long sp = frame->sp + (has_arguments ? ELFSPLIT_PASSED_WORDS * sizeof(long) : 0);

	if (returns_to(frame, elfsplit_back) || returns_to(frame, elfsplit_back_args)) {
		frame->handle = (unsigned long *)sp;
	} else if (returns_to(frame, elfsplit_back_stack) || returns_to(frame, elfsplit_back_stack_args)) {
		frame->stack = (struct elfsplit_stack_top *)sp;
		frame->handle = (unsigned long *)elfsplit_word_at(sp);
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
			.is_hooked = !state.regs && elfsplit_word_at(state.sp - sizeof(long)) != state.ip,
		};

		admit_fresh_stack(&state);
		if (unwind_done(&state) || (state.regs && user_mode(state.regs)))
			break;
		locate(&frame, state.ip, &key);
		note_entry(&frame);
		if (!visit(&frame, data))
			break;
		if (frame.handle) {
			state.ip = elfsplit_word_at((unsigned long)&frame.handle[1]);
			state.sp = (unsigned long)&frame.handle[2];
		} else {
			state.ip = frame.loaded_address;
			if (!unwind_next_frame(&state))
				break;
		}
	}
	local_irq_restore(flags);
}

/* The caller of a function that is at ip, and has nothing but its return address below sp. */
unsigned long elfsplit_caller_at(unsigned long ip, unsigned long sp)
{
	struct elfsplit_frame frame = { .sp = sp };
	unsigned long key = 0, flags;

	local_irq_save(flags);
	locate(&frame, ip, &key);
	locate(&frame, ((unsigned long *)sp)[-1], &key);
	local_irq_restore(flags);
	note_entry(&frame);
	return elfsplit_caller_of(&frame);
}

/* The caller of the frame before, which may have called it through a wrapper. */
unsigned long elfsplit_caller_of(const struct elfsplit_frame *frame)
{
	return frame->handle ? elfsplit_loaded_address(frame->handle[1]) : frame->loaded_address;
}

/* Counts the exit of an entry that will not return. Once only, should the task oops on its way out. */
bool elfsplit_close_entry(unsigned long *place)
{
	struct elfsplit_handle __percpu *handle = (struct elfsplit_handle __percpu __force *)xchg(place, 0);

	if (handle)
		this_cpu_inc(handle->exits);
	return handle;
}

/* The bug that ends a task may have overwritten the top of a fresh stack. */
static bool is_on_a_stack(unsigned long *place)
{
	unsigned long word;

	return IS_ALIGNED((unsigned long)place, sizeof(word)) && !get_kernel_nofault(word, place) &&
	       (object_is_on_stack(place) || elfsplit_in_arena((unsigned long)place));
}

static bool abandon(const struct elfsplit_frame *frame, void *unused)
{
	if (!frame->is_unreliable && frame->handle && !frame->stack)
		elfsplit_close_entry(frame->handle);
	return !frame->is_unreliable;
}

/*
 * The running task will return from none of its entries. Fresh stacks lead to one another whatever
 * has become of their frames. Any other entry stays open unless the unwinder finds it.
 */
void elfsplit_abandon_entries(void)
{
	unsigned long *sp = (unsigned long *)current_stack_pointer;

	if (!elfsplit_arena.start)
		return;
	elfsplit_walk_frames(abandon, NULL);
	while (elfsplit_in_arena((unsigned long)sp)) {
		struct elfsplit_stack_top *top = elfsplit_top_of((unsigned long)sp);

		sp = top->previous;
		if (!elfsplit_abandon_stack(top) || !is_on_a_stack(sp))
			break;
		elfsplit_close_entry(sp);
	}
}
