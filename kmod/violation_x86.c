// SPDX-License-Identifier: GPL-2.0
/* Finds where a check has failed on x86-64, and by ORC the entry that led there. */

#include <linux/uaccess.h>
#include <asm/text-patching.h>

#include "elfsplit.h"
#include "moving.h"

struct search {
	bool has_seen_hardened;
	struct elfsplit_checkpoint *entry;
};

/* Hardened code also calls itself through wrappers, and then perhaps past the gate. */
static bool is_outer_entry(const struct elfsplit_frame *frame)
{
	const struct elfsplit_checkpoint *checkpoint = elfsplit_checkpoint_at(frame->sp);
	unsigned long caller = elfsplit_caller_of(frame);

	return checkpoint && checkpoint->caller == caller && !elfsplit_is_hardened(caller - 1);
}

static bool look_for_entry(const struct elfsplit_frame *frame, void *data)
{
	bool is_hardened = elfsplit_is_hardened(frame->loaded_address - 1);
	struct search *search = data;

	if (frame->has_registers || frame->is_unreliable)
		return false;
	if (search->has_seen_hardened && !is_hardened) {
		if (frame->handle && !frame->is_hooked && !is_outer_entry(frame))
			return true;
		search->entry = elfsplit_checkpoint_at(frame->sp);
		/* Moved code may have encrypted it. A tracer's hook stays. */
		if (search->entry && !frame->is_hooked)
			((unsigned long *)frame->sp)[-1] = frame->address;
		return false;
	}
	/* A tracer that has hooked this return would lose its place if we skipped it. */
	if (search->has_seen_hardened && frame->is_hooked)
		return false;
	search->has_seen_hardened |= is_hardened;
	return true;
}

/* The checkpoint of the call by which the running hardened code was entered, if it has one. */
static struct elfsplit_checkpoint *find_entry(void)
{
	struct search search = { };

	elfsplit_walk_frames(look_for_entry, &search);
	return search.entry;
}

/* Closes the entries into moved code that lie between a violation and a checkpoint. */
static bool skip_entry(const struct elfsplit_frame *frame, void *data)
{
	struct elfsplit_checkpoint *entry = data;

	if (frame->sp == entry->sp)
		return false;
	if (frame->handle)
		elfsplit_close_entry(frame->handle);
	if (frame->stack) {
		frame->stack->previous = (unsigned long *)entry->skipped_stacks;
		entry->skipped_stacks = frame->stack;
	}
	return true;
}

/* Does not return. */
void elfsplit_violation(int check, unsigned long ip, const char *cause)
{
	struct elfsplit_checkpoint *entry;

	local_irq_disable();
	ip = elfsplit_loaded_address(ip);
	entry = preempt_count() ? find_entry() : NULL;
	if (entry) {
		entry->skipped_stacks = NULL;
		elfsplit_walk_frames(skip_entry, entry);
	}
	elfsplit_stop(check, ip, cause, entry);
}

/* The probe whose fault leads to a stub, or 0. */
static unsigned long find_probe(unsigned long stub)
{
	const struct elfsplit_module *split = elfsplit_module_at(stub);
	unsigned int i;

	for (i = 0; split && i < split->module->num_exentries; i++) {
		const struct exception_table_entry *entry = &split->module->extable[i];

		if ((unsigned long)&entry->fixup + entry->fixup == stub)
			return (unsigned long)&entry->insn + entry->insn;
	}
	return 0;
}

void elfsplit_stack_violation(unsigned long return_address)
{
	unsigned long call = return_address - CALL_INSN_SIZE, probe;

	rcu_read_lock();
	probe = find_probe(call);
	rcu_read_unlock();
	elfsplit_violation(ELFSPLIT_CHECK_STACK, probe ?: call, "the stack is exhausted");
}
