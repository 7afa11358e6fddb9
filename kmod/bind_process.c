// SPDX-License-Identifier: GPL-2.0
/* Binds a process for good. The mark is in the task, so it outlasts even this module. */

#include <linux/capability.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/workqueue.h>

#include "elfsplit.h"

/* How often to look whether the last bound process has gone, so that gates can be NOPs again. */
#define WATCH_PERIOD (2 * HZ)

/* Whether process bindings hold the gates open. Guarded by elfsplit_mutex. */
static bool holds_gates;

static atomic_long_t bound_forks;

static void watch(struct work_struct *work);
static DECLARE_DELAYED_WORK(watch_work, watch);

static bool has_bound_thread(struct task_struct *process)
{
	struct task_struct *thread;

	for_each_thread(process, thread) {
		if (test_bit(ELFSPLIT_BY_PROCESS, elfsplit_bindings_of(thread)) && !thread->exit_state)
			return true;
	}
	return false;
}

unsigned int elfsplit_count_bound_processes(void)
{
	struct task_struct *process;
	unsigned int count = 0;

	rcu_read_lock();
	for_each_process(process)
		count += has_bound_thread(process);
	rcu_read_unlock();
	return count;
}

/* The child copied its flags before it was on any list, so elfsplit_bind_task() may have missed it. */
void elfsplit_inherit_process(struct task_struct *child)
{
	if (test_bit(ELFSPLIT_BY_PROCESS, elfsplit_bindings_of(current))) {
		set_bit(ELFSPLIT_BY_PROCESS, elfsplit_bindings_of(child));
		atomic_long_inc(&bound_forks);
	}
}

/* A process that forks and exits during the walk could hide from it, but not from the count. */
static bool any_is_bound(void)
{
	long forks = atomic_long_read_acquire(&bound_forks);

	if (elfsplit_count_bound_processes())
		return true;
	/* Having seen a parent gone, we must see its fork. */
	smp_rmb();
	return forks != atomic_long_read(&bound_forks);
}

static void release_gates(void)
{
	if (holds_gates)
		elfsplit_close_gates();
	holds_gates = false;
}

static void watch(struct work_struct *work)
{
	mutex_lock(&elfsplit_mutex);
	if (any_is_bound())
		queue_delayed_work(system_unbound_wq, &watch_work, WATCH_PERIOD);
	else
		release_gates();
	mutex_unlock(&elfsplit_mutex);
}

static int hold_gates(void)
{
	int err = holds_gates ? 0 : elfsplit_open_gates();

	if (err)
		return err;
	holds_gates = true;
	queue_delayed_work(system_unbound_wq, &watch_work, WATCH_PERIOD);
	return 0;
}

/* Binds every thread of a task's process. */
int elfsplit_bind_task(struct task_struct *task)
{
	struct task_struct *thread;
	int err;

	mutex_lock(&elfsplit_mutex);
	err = hold_gates();
	if (!err) {
		rcu_read_lock();
		for_each_thread(task, thread)
			set_bit(ELFSPLIT_BY_PROCESS, elfsplit_bindings_of(thread));
		rcu_read_unlock();
		elfsplit_refresh_cpus();
	}
	mutex_unlock(&elfsplit_mutex);
	return err;
}

/* The same by its pid; 0 is the caller's own. */
int elfsplit_bind_process(pid_t pid)
{
	struct task_struct *task;
	int err;

	if (pid && pid != task_tgid_vnr(current) && !capable(CAP_SYS_ADMIN))
		return -EPERM;
	rcu_read_lock();
	task = pid ? get_pid_task(find_vpid(pid), PIDTYPE_PID) : get_task_struct(current);
	rcu_read_unlock();
	if (!task)
		return -ESRCH;
	err = elfsplit_bind_task(task);
	put_task_struct(task);
	return err;
}

int __init elfsplit_process_init(void)
{
	int err;

	/* The gates must be open before we look, for forks to be counted. */
	mutex_lock(&elfsplit_mutex);
	err = hold_gates();
	if (!err && !any_is_bound())
		release_gates();
	mutex_unlock(&elfsplit_mutex);
	return err;
}

void elfsplit_process_exit(void)
{
	cancel_delayed_work_sync(&watch_work);
	mutex_lock(&elfsplit_mutex);
	release_gates();
	mutex_unlock(&elfsplit_mutex);
}
