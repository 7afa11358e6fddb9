// SPDX-License-Identifier: GPL-2.0
/* What follows a trap in masked code: the log line, and the work that no trap may do itself. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/irq_work.h>
#include <linux/ratelimit.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/workqueue.h>

#include "views.h"

/* Guarded by elfsplit_lock_views(). */
unsigned long elfsplit_view_violations;

/* The caller holds the lock, and counts as an NMI, so that printk takes no lock either. */
void elfsplit_report_masked(struct elfsplit_view *view, unsigned long address,
			    enum elfsplit_consequence consequence)
{
	static const char *const consequences[] = {
		[ELFSPLIT_LOGGED] = "allowed for the audit",
		[ELFSPLIT_REFUSED] = "the call fails and the process is killed",
		[ELFSPLIT_FINISHED] = "the process is killed when its call has finished",
		[ELFSPLIT_NO_SPARES] = "no page is at hand to unmask it, so the process is killed",
	};
	/* The counters miss none. */
	static DEFINE_RATELIMIT_STATE(limit, 5 * HZ, 500);

	elfsplit_view_violations++;
	view->violations++;
	if (___ratelimit(&limit, "elfsplit view violations"))
		pr_err("view violation at %pS: masked in %s; %s (%s, pid %d)\n", (void *)address,
		       view->request->name, consequences[consequence], current->comm, task_pid_nr(current));
}

/* The task that a CPU is about to kill. No other can run there before the CPU takes interrupts. */
static DEFINE_PER_CPU(struct task_struct *, condemned);

static void kill(struct irq_work *work)
{
	unsigned long cr3 = elfsplit_leave_view();
	struct task_struct *task = this_cpu_xchg(condemned, NULL);

	if (task) {
		send_sig(SIGKILL, task, 1);
		put_task_struct(task);
	}
	elfsplit_return_to_view(cr3);
}

static DEFINE_PER_CPU(struct irq_work, kill_work);

/* A trap may come while the task holds the locks that a signal needs. */
void elfsplit_kill_soon(void)
{
	if (!this_cpu_read(condemned))
		this_cpu_write(condemned, get_task_struct(current));
	irq_work_queue(this_cpu_ptr(&kill_work));
}

static void stock(struct work_struct *work)
{
	elfsplit_stock_spares();
}

static DECLARE_WORK(stock_work, stock);

static void wake_stocker(struct irq_work *work)
{
	unsigned long cr3 = elfsplit_leave_view();

	queue_work(system_highpri_wq, &stock_work);
	elfsplit_return_to_view(cr3);
}

static struct irq_work wake_work = IRQ_WORK_INIT_HARD(wake_stocker);

void elfsplit_restock_soon(void)
{
	if (elfsplit_lacks_spares())
		irq_work_queue(&wake_work);
}

/* The loader applies no relocation to a module's per-CPU data. */
void __init elfsplit_reports_init(void)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		per_cpu(kill_work, cpu) = IRQ_WORK_INIT_HARD(kill);
}

void elfsplit_finish_reports(void)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		irq_work_sync(per_cpu_ptr(&kill_work, cpu));
	irq_work_sync(&wake_work);
	flush_work(&stock_work);
}
