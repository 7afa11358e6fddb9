// SPDX-License-Identifier: GPL-2.0
/*
 * Decides what happens when masked code is reached.
 *
 * No task ever ends here, since it may hold any lock. Its call is refused where that is safe, and
 * otherwise finishes in the last view. The process is killed as soon as its CPU takes interrupts.
 */

#include <linux/sched/task_stack.h>

#include "views.h"

struct trap {
	struct pt_regs *regs;
	/* The top table that the CPU had. */
	pgd_t *table;
	struct elfsplit_view *view;
	struct elfsplit_view_part *part;
	struct elfsplit_routine function;
	bool is_in_system_call;
};

/* Guarded by elfsplit_lock_views(), and too large for a stack that may be nearly full. */
static struct trap the_trap;

static bool is_own(const struct trap *trap)
{
	return current->mm && current->mm->pgd == trap->table && !(current->flags & PF_KTHREAD);
}

/* Others that share the address space are killed at their next system call. */
static void condemn(const struct trap *trap, const struct elfsplit_view *destination)
{
	elfsplit_halt_others();
	WRITE_ONCE(*elfsplit_last_entry(trap->table), destination->entry);
	elfsplit_resume_others();
	if (is_own(trap))
		elfsplit_kill_soon();
}

static void unmask(const struct trap *trap, unsigned long start)
{
	if (!elfsplit_grow(trap->view, trap->part, start, trap->function.end)) {
		if (trap->view->mode != ELFSPLIT_LAST)
			elfsplit_report_masked(trap->view, trap->regs->ip, ELFSPLIT_NO_SPARES);
		condemn(trap, elfsplit_whole_view);
	}
	elfsplit_restock_soon();
}

static void refuse(struct pt_regs *regs, long error)
{
	regs->ax = error;
	int3_emulate_ret(regs);
	elfsplit_kill_soon();
}

static bool is_entry(const struct trap *trap)
{
	return trap->regs->ip == trap->function.start;
}

static long refusal(const struct trap *trap)
{
	return is_entry(trap) ? elfsplit_refusal(&trap->function, trap->regs) : 0;
}

static bool is_allowed(const struct trap *trap)
{
	/* With call depth tracking, calls come through the padding. The function itself traps next. */
	return !trap->is_in_system_call || str_has_prefix(trap->function.name, "__pfx_") ||
	       elfsplit_is_on_demand(trap->view, trap->part, &trap->function, trap->regs);
}

static void handle_condemned(const struct trap *trap)
{
	long error = trap->is_in_system_call ? refusal(trap) : 0;

	if (elfsplit_is_dispatcher(trap->regs->ip))
		refuse(trap->regs, -ENOSYS);
	else if (error && !is_allowed(trap))
		refuse(trap->regs, error);
	else
		/* A return into a function must not open its entry. */
		unmask(trap, trap->function.start + !is_entry(trap));
}

static void handle_violation(const struct trap *trap)
{
	struct elfsplit_view *view = trap->view;
	long error = refusal(trap);

	/* After a refusal, the code that handles the error is likely masked too. */
	if (view->refused != current->start_time)
		elfsplit_report_masked(view, trap->regs->ip, error ? ELFSPLIT_REFUSED : ELFSPLIT_FINISHED);
	view->refused = error ? current->start_time : 0;
	if (error)
		refuse(trap->regs, error);
	else
		condemn(trap, elfsplit_last_view);
}

static void handle(struct trap *trap)
{
	struct elfsplit_view *view = trap->view;
	const unsigned long address = trap->regs->ip;

	elfsplit_function_at(trap->part->text, address, &trap->function);
	if (view->mode == ELFSPLIT_LEARN_BLOCKS && elfsplit_learn_block(trap->part, address, &trap->function))
		return;
	if (view->mode >= ELFSPLIT_LAST) {
		handle_condemned(trap);
	} else if (elfsplit_is_learning(view) || is_allowed(trap)) {
		unmask(trap, trap->function.start);
	} else if (view->mode == ELFSPLIT_AUDIT) {
		elfsplit_report_masked(view, address, ELFSPLIT_LOGGED);
		unmask(trap, trap->function.start);
	} else {
		handle_violation(trap);
	}
}

/* Stands in for poke_int3_handler() in views: the first thing that the kernel does after an int3. */
int elfsplit_on_int3(struct pt_regs *regs)
{
	const unsigned long address = regs->ip - INT3_INSN_SIZE;
	const bool was_in_task = in_task();
	struct trap *trap = &the_trap;
	struct elfsplit_locked locked;
	int is_handled = 1;
	long entry_state;

	if (user_mode(regs))
		return 0;
	/* A panic stops CPUs for good: none would obey, and one may have the lock. So leave the view. */
	if (arch_atomic_read(elfsplit_symbols[ELFSPLIT_PANIC_CPU]) != PANIC_CPU_INVALID) {
		elfsplit_leave_view();
		regs->ip = address;
		return 1;
	}
	locked = elfsplit_lock_views();
	trap->regs = regs;
	trap->table = elfsplit_table_of(locked.cr3);
	trap->view = elfsplit_view_of(trap->table);
	trap->part = elfsplit_part_at(trap->view, address);

	if (trap->part && !elfsplit_is_kept(trap->part, address)) {
		/* Interrupts and exceptions leave a negative number there. */
		trap->is_in_system_call = was_in_task && is_own(trap) && !(current->flags & PF_EXITING) &&
					  (int)task_pt_regs(current)->orig_ax >= 0;
		regs->ip = address;
		entry_state = elfsplit_call(NMI_ENTER, regs);
		handle(trap);
		elfsplit_call(NMI_EXIT, regs, entry_state);
	} else if (address >= __START_KERNEL_map && *(u8 *)address != INT3_INSN_OPCODE) {
		/* It was unmasked or patched while this CPU waited for the lock. */
		regs->ip = address;
	} else {
		is_handled = elfsplit_call(POKE_INT3, regs);
	}
	elfsplit_unlock_views(locked);
	return is_handled;
}
