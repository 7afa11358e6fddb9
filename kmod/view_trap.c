// SPDX-License-Identifier: GPL-2.0
/*
 * Decides what happens when masked code is reached.
 *
 * No task ever ends here, since it may hold any lock. Its call is refused where that is safe, and
 * otherwise finishes in the last view. The process is killed before it returns to user space.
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
static void move_to_last_view(const struct trap *trap, enum elfsplit_consequence consequence)
{
	elfsplit_report_masked(trap->view, trap->regs->ip, consequence);
	elfsplit_halt_others();
	WRITE_ONCE(*elfsplit_last_entry(trap->table), elfsplit_last_view->entry);
	elfsplit_resume_others();
	if (is_own(trap))
		elfsplit_kill_soon();
}

static void unmask(const struct trap *trap, unsigned long start, unsigned long end)
{
	if (!elfsplit_grow(trap->view, trap->part, start, end))
		move_to_last_view(trap, ELFSPLIT_NO_SPARES);
	elfsplit_restock_soon();
}

static void refuse(struct pt_regs *regs, long error)
{
	regs->ax = error;
	int3_emulate_ret(regs);
	elfsplit_kill_soon();
}

/*
 * With call depth tracking, calls enter a function through its padding. Unmasks that, which shows
 * nothing but the accounting: the function itself traps next, if it is masked.
 */
static bool is_padding(const struct elfsplit_routine *function)
{
	return str_has_prefix(function->name, "__pfx_");
}

static void handle(struct trap *trap)
{
	const struct elfsplit_routine *function = &trap->function;
	struct elfsplit_view *view = trap->view;
	struct pt_regs *regs = trap->regs;
	long error;

	if (view->mode == ELFSPLIT_LAST) {
		refuse(regs, -ENOSYS);
		return;
	}
	elfsplit_function_at(trap->part->text, regs->ip, &trap->function);
	if (view->mode == ELFSPLIT_LEARN_BLOCKS && elfsplit_learn_block(trap->part, regs->ip, function->end))
		return;
	if (elfsplit_is_learning(view) || is_padding(function) || !trap->is_in_system_call ||
	    elfsplit_is_on_demand(view, trap->part, function, regs)) {
		unmask(trap, function->start, function->end);
		return;
	}
	if (view->mode == ELFSPLIT_AUDIT) {
		elfsplit_report_masked(view, regs->ip, ELFSPLIT_LOGGED);
		unmask(trap, function->start, function->end);
		return;
	}
	error = regs->ip == function->start ? elfsplit_refusal(function, regs) : 0;
	if (error) {
		elfsplit_report_masked(view, regs->ip, ELFSPLIT_REFUSED);
		refuse(regs, error);
	} else {
		move_to_last_view(trap, ELFSPLIT_FINISHED);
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
