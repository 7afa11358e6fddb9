// SPDX-License-Identifier: GPL-2.0
/*
 * Stops hardened code whose check has failed.
 *
 * If it was entered in an interrupt or under a spinlock, that entry returns 0 at once, so that its
 * caller can finish and unlock. Otherwise the task ends where it stands.
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/blkdev.h>
#include <linux/ratelimit.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>

#include "elfsplit.h"
#include "moving.h"

const char *const elfsplit_check_names[ELFSPLIT_CHECKS] = {
	[ELFSPLIT_CHECK_STACK] = "stack-check",
	[ELFSPLIT_CHECK_FPTR] = "fptr",
	[ELFSPLIT_CHECK_WRITE] = "write",
	[ELFSPLIT_CHECK_CALL] = "call",
	[ELFSPLIT_CHECK_RETURN] = "return",
	[ELFSPLIT_CHECK_CONTRACT] = "contract",
};

atomic_long_t elfsplit_violations[ELFSPLIT_CHECKS];

static void report(int check, unsigned long ip, const char *cause, const char *consequence)
{
	/* An interrupt can fail as often as it fires. The counters miss none. */
	static DEFINE_RATELIMIT_STATE(limit, 5 * HZ, 100);
	struct elfsplit_module *split;

	atomic_long_inc(&elfsplit_violations[check]);
	rcu_read_lock();
	split = elfsplit_module_at(ip);
	if (split)
		atomic_long_inc(&split->violations);
	rcu_read_unlock();

	if (!___ratelimit(&limit, "elfsplit violations"))
		return;
	if (in_task())
		pr_err("%s violation at %pS: %s; %s (%s, pid %d)\n", elfsplit_check_names[check],
		       (void *)ip, cause, consequence, current->comm, task_pid_nr(current));
	else
		pr_err("%s violation at %pS: %s; %s (in an interrupt)\n", elfsplit_check_names[check],
		       (void *)ip, cause, consequence);
}

static void give_stacks(struct elfsplit_stack_top *top)
{
	struct elfsplit_stack_top *next;

	for (; top; top = next) {
		next = (struct elfsplit_stack_top *)top->previous;
		elfsplit_give_stack(top);
	}
}

/* Undoes what the abandoned frames did to preemption and RCU. Their locks stay taken. */
void elfsplit_leave_sections(int preempt_count_before, int rcu_depth_before)
{
	while (rcu_preempt_depth() > rcu_depth_before)
		__rcu_read_unlock();
	__preempt_count_add(preempt_count_before - preempt_count());
}

/* Logs and counts a call that does not go on, and kills the process that has made it, if any. */
void elfsplit_fail_call(int check, unsigned long ip, const char *cause)
{
	bool ends_task = in_task() && !(current->flags & PF_KTHREAD) && !is_idle_task(current);

	report(check, ip, cause, ends_task ? "the call fails and the process is killed" : "the call fails");
	if (ends_task)
		send_sig(SIGKILL, current, 1);
}

/* Runs in place of the function that the checkpoint's caller called. */
u64 elfsplit_fail_entry(int check, unsigned long ip, const char *cause,
			const struct elfsplit_checkpoint *checkpoint)
{
	/* Logging may enter a hardened console driver, which reuses the checkpoint. */
	struct elfsplit_checkpoint entry = *checkpoint;

	if (ELFSPLIT_MOVES)
		give_stacks(entry.skipped_stacks);
	elfsplit_fail_call(check, ip, cause);
	elfsplit_leave_sections(entry.preempt_count, entry.rcu_depth);
	if (!arch_irqs_disabled_flags(entry.irq_flags))
		local_irq_enable();
	return 0;
}

/* Exiting needs half a stack, so frames below this are given up. */
static unsigned long lowest_intact_frame(void)
{
	return ALIGN_DOWN(current_stack_pointer, THREAD_SIZE) + THREAD_SIZE / 2;
}

static bool is_intact(unsigned long address)
{
	return address >= lowest_intact_frame() || address < lowest_intact_frame() - THREAD_SIZE / 2;
}

void elfsplit_end_task(int check, unsigned long ip, const char *cause)
{
	/* The kernel panics when init exits, and a workqueue stalls when its worker does. */
	bool must_stay = is_global_init(current) || (current->flags & PF_WQ_WORKER);

	/* As after an oops: its locks stay taken, so lockdep's books are wrong from here on. */
	debug_locks_off();
	elfsplit_release_fpu();
	elfsplit_leave_sections(0, 0);
	current->pagefault_disabled = 0;
	__set_current_state(TASK_RUNNING);
	local_irq_enable();
	report(check, ip, cause, must_stay ? "the task is stopped for good" : "the task ends");

	/* I/O that the task has queued must still be sent, or others wait for it for ever. */
	if (current->plug && is_intact((unsigned long)current->plug))
		blk_finish_plug(current->plug);
	current->plug = NULL;

	if (!must_stay) {
		/* Its owner does not expect a thread to end, and will still call kthread_stop(). */
		if (current->flags & PF_KTHREAD)
			get_task_struct(current);
		send_sig(SIGKILL, current, 1);
		elfsplit_make_task_dead(SIGKILL);
	}
	__module_get(THIS_MODULE);
	while (must_stay) {
		set_current_state(TASK_IDLE);
		schedule();
	}
}

/* The stack pointer is about to become sp. */
static unsigned long give_up_frames(unsigned long sp)
{
	if (!IS_ENABLED(CONFIG_KASAN))
		return sp;
	if (object_is_on_stack((void *)sp))
		elfsplit_forget_frames((unsigned long)task_stack_page(current), sp);
	else if (sp - current_stack_pointer < THREAD_SIZE)
		elfsplit_forget_frames(current_stack_pointer, sp);
	return sp;
}

/*
 * Fails an entry, or without one ends the task. Interrupts are off. Does not return. There may be
 * little stack, so all that can wait is done after rewinding.
 */
void elfsplit_stop(int check, unsigned long ip, const char *cause,
		   const struct elfsplit_checkpoint *entry)
{
	if (entry) {
		elfsplit_rewind_to_entry(check, ip, cause, entry, give_up_frames(entry->sp));
	} else if (in_task() && !is_idle_task(current)) {
		if (ELFSPLIT_MOVES)
			elfsplit_abandon_entries();
		elfsplit_rewind_to_end(check, ip, cause, give_up_frames(max(current_stack_pointer, lowest_intact_frame())));
	}

	report(check, ip, cause, "there is no way back");
	panic("elfsplit: a violation in an interrupt could not be contained");
}
