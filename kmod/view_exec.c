// SPDX-License-Identifier: GPL-2.0
/* Gives a process its view as execve returns: one that has asked for it, or runs a bound executable. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/binfmts.h>
#include <linux/fs.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/slab.h>
#include <linux/task_work.h>
#include <asm/tlbflush.h>

#include "elfsplit.h"
#include "views.h"

/* A task whose next exec, or whose child's, gets a view. */
struct waiter {
	struct list_head link;
	struct task_struct *task;
	bool is_for_child;
	struct elfsplit_view *view;
};

struct arrival {
	struct callback_head work;
	struct elfsplit_view *view;
};

/* Each item of these lists holds its view. */
LIST_HEAD(elfsplit_executables);
static LIST_HEAD(waiters);
static DEFINE_SPINLOCK(lists_lock);

int elfsplit_await_exec(struct elfsplit_view *view, bool of_child)
{
	struct waiter *waiter;

	/* The kernel panics when it is killed. */
	if (!of_child && is_global_init(current))
		return -EPERM;
	waiter = kmalloc(sizeof(*waiter), GFP_KERNEL);
	if (!waiter)
		return -ENOMEM;
	*waiter = (struct waiter) { .task = get_task_struct(current), .is_for_child = of_child, .view = view };
	atomic_inc(&view->holds);
	spin_lock(&lists_lock);
	list_add(&waiter->link, &waiters);
	spin_unlock(&lists_lock);
	return 0;
}

/* The caller holds the lists' lock. */
static void end_waiting(struct waiter *waiter)
{
	list_del(&waiter->link);
	atomic_dec(&waiter->view->holds);
	put_task_struct(waiter->task);
	kfree(waiter);
}

void elfsplit_forget_ended_waiters(void)
{
	struct waiter *waiter, *next;

	spin_lock(&lists_lock);
	list_for_each_entry_safe(waiter, next, &waiters, link) {
		if (waiter->task->flags & PF_EXITING)
			end_waiting(waiter);
	}
	spin_unlock(&lists_lock);
}

static struct elfsplit_executable *find_executable(const struct inode *inode)
{
	struct elfsplit_executable *executable;

	list_for_each_entry(executable, &elfsplit_executables, link) {
		if (executable->inode == inode->i_ino && executable->device == inode->i_sb->s_dev &&
		    executable->generation == inode->i_generation)
			return executable;
	}
	return NULL;
}

/* Replaces a file's binding. Without a view it only removes it. */
int elfsplit_bind_executable(struct elfsplit_view *view, struct file *file)
{
	const struct inode *inode = file_inode(file);
	struct elfsplit_executable *old, *new = NULL;
	char *letter;

	if (view) {
		new = kzalloc(sizeof(*new), GFP_KERNEL);
		if (!new)
			return -ENOMEM;
		new->device = inode->i_sb->s_dev;
		new->inode = inode->i_ino;
		new->generation = inode->i_generation;
		new->view = view;
		snprintf(new->name, sizeof(new->name), "%pD", file);
		for (letter = new->name; *letter; letter++)
			*letter = *letter <= ' ' || *letter > '~' ? '?' : *letter;
		atomic_inc(&view->holds);
	}
	mutex_lock(&elfsplit_views_mutex);
	spin_lock(&lists_lock);
	old = find_executable(inode);
	if (old) {
		list_del(&old->link);
		atomic_dec(&old->view->holds);
	}
	if (new)
		list_add_tail(&new->link, &elfsplit_executables);
	spin_unlock(&lists_lock);
	mutex_unlock(&elfsplit_views_mutex);
	kfree(old);
	return view || old ? 0 : -ESRCH;
}

/* The process has one thread, and its address space is new. */
static void enter_view(struct callback_head *work)
{
	struct elfsplit_view *view = container_of(work, struct arrival, work)->view;
	struct mm_struct *mm = current->mm;

	kfree(container_of(work, struct arrival, work));
	spin_lock(elfsplit_symbols[ELFSPLIT_PGD_LOCK]);
	atomic_dec(&view->holds);
	if (mm) {
		/* As if tables were freed, so that CPUs which only borrow these let go of them. */
		elfsplit_call(FLUSH_MM, mm, 0, TLB_FLUSH_ALL, 0, true);
		native_irq_disable();
		WRITE_ONCE(*elfsplit_last_entry(mm->pgd), view->entry);
		native_write_cr3(__native_read_cr3());
		native_irq_enable();
	}
	spin_unlock(elfsplit_symbols[ELFSPLIT_PGD_LOCK]);
}

/* Returns a view that is held, or NULL. */
static struct elfsplit_view *claim_view(const struct inode *inode)
{
	const struct task_struct *parent = rcu_access_pointer(current->real_parent);
	const struct elfsplit_executable *executable;
	struct elfsplit_view *view = NULL;
	struct waiter *waiter;

	spin_lock(&lists_lock);
	list_for_each_entry(waiter, &waiters, link) {
		if (waiter->task == (waiter->is_for_child ? parent : current)) {
			view = waiter->view;
			atomic_inc(&view->holds);
			end_waiting(waiter);
			break;
		}
	}
	executable = view ? NULL : find_executable(inode);
	if (executable) {
		view = executable->view;
		atomic_inc(&view->holds);
	}
	spin_unlock(&lists_lock);
	return view;
}

static void on_exec(void *unused, struct task_struct *task, pid_t old_pid, struct linux_binprm *program)
{
	struct elfsplit_view *view;
	struct arrival *arrival;

	if (elfsplit_is_in_view() || is_global_init(current))
		return;
	view = claim_view(file_inode(program->file));
	if (!view)
		return;
	/* Not now: the rest of this call would become part of every view. */
	arrival = kmalloc(sizeof(*arrival), GFP_ATOMIC);
	if (arrival) {
		arrival->view = view;
		init_task_work(&arrival->work, enter_view);
		if (!task_work_add(current, &arrival->work, TWA_RESUME))
			return;
	}
	pr_err("no memory to give %s the view %s; it is killed\n", current->comm, view->request->name);
	kfree(arrival);
	atomic_dec(&view->holds);
	send_sig(SIGKILL, current, 1);
}

int elfsplit_hook_exec(void)
{
	return elfsplit_hook(ELFSPLIT_SCHED_PROCESS_EXEC, on_exec);
}

void elfsplit_unhook_exec(void)
{
	elfsplit_unhook(ELFSPLIT_SCHED_PROCESS_EXEC, on_exec);
}
