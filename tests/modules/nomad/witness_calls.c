// SPDX-License-Identifier: GPL-2.0
/* Calls converted code and is called by it, and tells what it sees of the caller. */

#include <linux/delay.h>
#include <linux/kthread.h>
#include <linux/sched/task_stack.h>

#include "witness.h"

#define MAX_CASES 64

/* A name keeps its place when the module is loaded again. */
static struct offer {
	char name[32];
	int (*run)(struct seq_file *out, void *unused);
} offers[MAX_CASES];

static int run_offer(struct seq_file *out, void *unused)
{
	const struct offer *offer = out->private;
	char lent[WITNESS_LENT_SIZE] = "";

	return offer->run(out, lent);
}

int witness_offer(const struct specimen_case *cases)
{
	static struct proc_dir_entry *folder;
	struct offer *offer;

	folder = folder ?: proc_mkdir("nomad", NULL);
	for (; cases->name; cases++) {
		for (offer = offers; offer->run && strcmp(offer->name, cases->name); offer++) {
			if (offer == &offers[MAX_CASES - 1])
				return -ENOSPC;
		}
		if (!offer->run && !proc_create_single_data(cases->name, 0444, folder, run_offer, offer))
			return -ENOMEM;
		strscpy(offer->name, cases->name, sizeof(offer->name));
		offer->run = cases->run;
	}
	return 0;
}
EXPORT_SYMBOL(witness_offer);

unsigned long witness_address(void)
{
	return _RET_IP_;
}
EXPORT_SYMBOL(witness_address);

const char *witness_where(void)
{
	return _RET_IP_ < __START_KERNEL_map - SZ_1T ? "far" : "near";
}
EXPORT_SYMBOL(witness_where);

unsigned long witness_stack(void)
{
	return current_stack_pointer;
}
EXPORT_SYMBOL(witness_stack);

const char *witness_stack_kind(void)
{
	return object_is_on_stack((void *)current_stack_pointer) ? "task" : "other";
}
EXPORT_SYMBOL(witness_stack_kind);

static bool holds;
static DECLARE_WAIT_QUEUE_HEAD(released);
static atomic_t sleepers;
module_param_named(sleepers, sleepers.counter, int, 0444);

static int set_holds(const char *text, const struct kernel_param *parameter)
{
	int err = param_set_bool(text, parameter);

	wake_up_all(&released);
	return err;
}
module_param_call(holds, set_holds, param_get_bool, &holds, 0644);

void witness_wait(void)
{
	atomic_inc(&sleepers);
	wait_event_idle(released, !READ_ONCE(holds));
	atomic_dec(&sleepers);
}
EXPORT_SYMBOL(witness_wait);

int witness_exit_later(struct module *module)
{
	module_put(module);
	witness_wait();
	kthread_complete_and_exit(NULL, 0);
}
EXPORT_SYMBOL(witness_exit_later);

void witness_landing(void)
{
	pr_info("witness: a return has landed here\n");
	kthread_complete_and_exit(NULL, 0);
}
EXPORT_SYMBOL(witness_landing);

/* Returns when the thread has ended, in whatever way. */
void witness_in_thread(int (*function)(void *))
{
	struct task_struct *thread = kthread_create(function, NULL, "witness");

	if (IS_ERR(thread))
		return;
	get_task_struct(thread);
	wake_up_process(thread);
	while (!READ_ONCE(thread->exit_state))
		msleep(20);
	put_task_struct(thread);
}
EXPORT_SYMBOL(witness_in_thread);

long witness_call(long (*function)(long), long argument)
{
	return OPAQUE(function(argument));
}
EXPORT_SYMBOL(witness_call);

long witness_call_7(long (*function)(SEVEN))
{
	return function(1, 2, 3, 4, 5, 6, 7);
}
EXPORT_SYMBOL(witness_call_7);

long witness_call_14(long (*function)(SEVEN, SEVEN))
{
	return function(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14);
}
EXPORT_SYMBOL(witness_call_14);

long witness_call_variadic(long (*function)(int count, ...))
{
	return function(13, 1L, 2L, 3L, 4L, 5L, 6L, 7L, 8L, 9L, 10L, 11L, 12L, 13L);
}
EXPORT_SYMBOL(witness_call_variadic);

long witness_lend_buffer(long (*function)(char *buffer))
{
	char buffer[WITNESS_LENT_SIZE] = "";

	return function(buffer);
}
EXPORT_SYMBOL(witness_lend_buffer);
