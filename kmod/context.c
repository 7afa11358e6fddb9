// SPDX-License-Identifier: GPL-2.0
/*
 * What gates read: a static key that is on while anything is bound, and for each CPU a byte that
 * is zero while nothing on it is.
 */

#include <linux/jump_label.h>
#include <linux/sched/signal.h>
#include <linux/smp.h>

#include "elfsplit.h"

#define TASK_BINDINGS GENMASK(ELFSPLIT_BY_ALL, ELFSPLIT_BY_PROCESS)

DEFINE_STATIC_KEY_FALSE(__elfsplit_bound);

/* Only its own CPU writes it, with one instruction or with interrupts off. */
DEFINE_PER_CPU(u8, __elfsplit_context);

bool elfsplit_all;

/* How many kinds of binding are in use. Guarded by elfsplit_mutex. */
static unsigned int gate_users;
/* A split kernel has no gates, and so needs no hook on the scheduler, until a split module comes. */
static bool has_gates = !ELFSPLIT_BUILT_IN;

bool elfsplit_task_is_bound(struct task_struct *task)
{
	return READ_ONCE(*elfsplit_bindings_of(task)) & TASK_BINDINGS;
}

/* Interrupts must be off. */
static void switch_to_task(struct task_struct *task)
{
	u8 context = __this_cpu_read(__elfsplit_context) & (ELFSPLIT_FOR_POLL | ELFSPLIT_FOR_IRQ);

	if (elfsplit_task_is_bound(task))
		context |= ELFSPLIT_FOR_TASK;
	if (READ_ONCE(elfsplit_all))
		context |= ELFSPLIT_FOR_ALL;
	__this_cpu_write(__elfsplit_context, context);
}

static void on_switch(void *data, bool preempt, struct task_struct *prev, struct task_struct *next,
		      unsigned int prev_state)
{
	switch_to_task(next);
	elfsplit_forget_task_checkpoints();
}

static void on_new_task(void *data, struct task_struct *child, unsigned long clone_flags)
{
	elfsplit_inherit_process(child);
	elfsplit_rebind_user(child);
	if (ELFSPLIT_BUILT_IN)
		assign_bit(ELFSPLIT_BY_ALL, elfsplit_bindings_of(child), READ_ONCE(elfsplit_all));
}

/* Call after changing the binding of the current task. */
void elfsplit_refresh_this_cpu(void)
{
	unsigned long flags;

	local_irq_save(flags);
	switch_to_task(current);
	local_irq_restore(flags);
}

static void refresh(void *unused)
{
	elfsplit_refresh_this_cpu();
}

/* Call after changing the binding of any other task, which may be running. */
void elfsplit_refresh_cpus(void)
{
	on_each_cpu(refresh, NULL, true);
}

/* Gives every task one kind of binding, or takes it away. */
void elfsplit_bind_tasks(int binding, bool on)
{
	struct task_struct *process, *thread;

	rcu_read_lock();
	for_each_process_thread(process, thread)
		assign_bit(binding, elfsplit_bindings_of(thread), on);
	rcu_read_unlock();
	elfsplit_refresh_cpus();
}

/* Each kind of binding calls this before it binds anything, and closes once it binds nothing. */
int elfsplit_open_gates(void)
{
	int err;

	lockdep_assert_held(&elfsplit_mutex);
	if (!gate_users) {
		err = elfsplit_hook(ELFSPLIT_TASK_NEWTASK, on_new_task);
		if (err)
			return err;
		err = has_gates ? elfsplit_hook(ELFSPLIT_SCHED_SWITCH, on_switch) : 0;
		if (err) {
			elfsplit_unhook(ELFSPLIT_TASK_NEWTASK, on_new_task);
			return err;
		}
		elfsplit_refresh_cpus();
		static_branch_enable(&__elfsplit_bound);
	}
	gate_users++;
	return 0;
}

void elfsplit_close_gates(void)
{
	lockdep_assert_held(&elfsplit_mutex);
	if (--gate_users)
		return;
	static_branch_disable(&__elfsplit_bound);
	elfsplit_unhook(ELFSPLIT_TASK_NEWTASK, on_new_task);
	if (has_gates)
		elfsplit_unhook(ELFSPLIT_SCHED_SWITCH, on_switch);
}

/* Call before a split module runs. */
int elfsplit_expect_gates(void)
{
	int err = 0;

	mutex_lock(&elfsplit_mutex);
	if (!has_gates && gate_users) {
		err = elfsplit_hook(ELFSPLIT_SCHED_SWITCH, on_switch);
		elfsplit_refresh_cpus();
	}
	has_gates = !err;
	mutex_unlock(&elfsplit_mutex);
	return err;
}

bool elfsplit_gates_are_open(void)
{
	return static_key_enabled(&__elfsplit_bound);
}

static void set_all_in_kernel(bool all)
{
	/* No on_new_task() may still act on the old value. */
	synchronize_rcu();
	elfsplit_bind_tasks(ELFSPLIT_BY_ALL, all);
	if (all)
		static_branch_inc(&elfsplit_binds_interrupts);
	else
		static_branch_dec(&elfsplit_binds_interrupts);
}

int elfsplit_set_all(bool all)
{
	int err = 0;

	mutex_lock(&elfsplit_mutex);
	if (all && !elfsplit_all)
		err = elfsplit_open_gates();
	if (!err && all != elfsplit_all) {
		WRITE_ONCE(elfsplit_all, all);
		elfsplit_refresh_cpus();
		if (ELFSPLIT_BUILT_IN)
			set_all_in_kernel(all);
		if (!all)
			elfsplit_close_gates();
	}
	mutex_unlock(&elfsplit_mutex);
	return err;
}
