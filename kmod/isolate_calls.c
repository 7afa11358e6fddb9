// SPDX-License-Identifier: GPL-2.0
/* Calls into an isolated module, out of it, and through its pointers. */

#include "isolate_marks.h"

static __always_inline void run(struct elfsplit_call *call, u32 program)
{
	if (program)
		elfsplit_run(call, (const void *)call->contract + program);
}

/* Without a prototype it takes all that there may be, which can reach past the top of the stack. */
static __always_inline void pass_arguments(struct elfsplit_call *call)
{
	unsigned int i;

	for (i = 0; i < call->contract->stack_words; i++)
		call->passed[i] = elfsplit_load((unsigned long)&call->stack[i], 8);
}

/* Returns whether the function is to run. If not, the result stands in the registers. */
bool elfsplit_open(struct elfsplit_entry *entry)
{
	const struct elfsplit_contract *contract = entry->call.contract;
	struct elfsplit_isolated *isolated = READ_ONCE(*contract->state);
	struct elfsplit_thread *thread = elfsplit_thread();
	bool is_inside = contract->subject == ELFSPLIT_OF_INSIDE;

	if (unlikely(!isolated || (!is_inside && READ_ONCE(isolated->is_disabled)))) {
		entry->call.registers[ELFSPLIT_RESULT] = contract->fails;
		return false;
	}
	entry->outer = thread->entry;
	entry->outer_principal = thread->principal;
	entry->outer_cpu_principal = elfsplit_running_principal();
	entry->outer_tag = raw_cpu_read(elfsplit_tag);
	entry->depth = thread->depth;
	entry->irq_flags = arch_local_save_flags();
	entry->preempt_count = preempt_count();
	entry->rcu_depth = rcu_preempt_depth();
	entry->has_failed = false;
	entry->loan_count = 0;
	entry->call.target = contract->stub + ELFSPLIT_STUB_TAIL;
	barrier();
	thread->entry = entry;
	if (!is_inside)
		elfsplit_set_principal(isolated->shared);

	if (unlikely(contract->is_unannotated || in_nmi())) {
		elfsplit_deny(ELFSPLIT_CHECK_CALL, contract->stub, contract, "%ps calls %s, which %s",
			      (void *)entry->call.stack[-1], (const char *)elfsplit_at(contract, name),
			      in_nmi() ? "may not run in an NMI" : "has no annotation");
		/* In audit mode, spare the log all that follows from this. */
		elfsplit_set_principal(thread->principal | ELFSPLIT_GLOBAL);
	}
	run(&entry->call, contract->pre);
	pass_arguments(&entry->call);
	return true;
}

void elfsplit_close(struct elfsplit_entry *entry)
{
	struct elfsplit_thread *thread = elfsplit_thread();

	if (unlikely(entry->has_failed))
		entry->call.registers[ELFSPLIT_RESULT] = entry->call.contract->fails;
	run(&entry->call, entry->call.contract->post);
	WRITE_ONCE(thread->principal, entry->outer_principal);
	barrier();
	this_cpu_write(elfsplit_principal, entry->outer_cpu_principal);
	this_cpu_write(elfsplit_tag, entry->outer_tag);
	thread->entry = entry->outer;
}

void elfsplit_before(struct elfsplit_call *call)
{
	const struct elfsplit_contract *contract = call->contract;

	if (unlikely(contract->is_unannotated))
		elfsplit_deny(ELFSPLIT_CHECK_CONTRACT, call->stack[-1], contract, "%s has no annotation",
			      (const char *)elfsplit_at(contract, name));
	run(call, contract->pre);
}

void elfsplit_begin_around(struct elfsplit_call *call)
{
	elfsplit_before(call);
	pass_arguments(call);
}

void elfsplit_end_around(struct elfsplit_call *call)
{
	run(call, call->contract->post);
}

/*
 * Checks the target of an indirect branch. Returns true if that must be called under the contract
 * which this has set, and false if a jump will do.
 */
bool elfsplit_resolve(struct elfsplit_call *call)
{
	u64 principal = elfsplit_running_principal();
	const struct elfsplit_contract *best = NULL;
	struct elfsplit_mark mark;

	elfsplit_for_each_mark(mark, call->target, ELFSPLIT_CALL) {
		const struct elfsplit_contract *contract = (void *)mark.detail;

		if (!elfsplit_acts_for(principal, mark.holder))
			continue;
		if (!contract)
			return false;
		/* Its own function: the entry would grant whatever the module named as arguments. */
		if (contract->subject == ELFSPLIT_OF_ENTRY) {
			call->target += ELFSPLIT_STUB_TAIL;
			return false;
		}
		if (!best || contract->subject == ELFSPLIT_OF_IMPORT)
			best = contract;
	}
	if (!best) {
		elfsplit_deny(ELFSPLIT_CHECK_CALL, call->stack[-1], NULL, "it may not call %ps",
			      (void *)call->target);
		return false;
	}
	call->contract = best;
	if (best->post)
		return true;
	elfsplit_before(call);
	return false;
}

void elfsplit_bad_return(unsigned long ip)
{
	elfsplit_deny(ELFSPLIT_CHECK_RETURN, ip, NULL, "%s",
		      elfsplit_thread()->depth > ELFSPLIT_SHADOW_FRAMES ? "its calls nest too deeply" :
		      "its return address has changed");
}

/* Tells isolate_entry.S where a task keeps the address of its stack. */
static void __used define_offsets(void)
{
	asm(".globl elfsplit_task_stack\n.set elfsplit_task_stack, %c0" : : "i" (offsetof(struct task_struct, stack)));
}
