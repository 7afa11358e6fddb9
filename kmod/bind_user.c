// SPDX-License-Identifier: GPL-2.0
/*
 * Binds the tasks of listed users. Any of a task's user IDs counts, so a set-user-ID program is no
 * way out. The answer is kept in the task, since a gate has no time to search.
 */

#include <linux/cred.h>
#include <linux/kprobes.h>
#include <linux/sched/signal.h>

#include "elfsplit.h"

/* Registered while the list is not empty, but never in a split kernel. Guarded by elfsplit_mutex. */
static struct kprobe probe;

static bool is_listed(const struct cred *cred)
{
	return elfsplit_list_has(&elfsplit_users, __kuid_val(cred->uid)) ||
	       elfsplit_list_has(&elfsplit_users, __kuid_val(cred->euid)) ||
	       elfsplit_list_has(&elfsplit_users, __kuid_val(cred->suid)) ||
	       elfsplit_list_has(&elfsplit_users, __kuid_val(cred->fsuid));
}

/* Sets a task's binding by its credentials. */
void elfsplit_rebind_user(struct task_struct *task)
{
	rcu_read_lock();
	assign_bit(ELFSPLIT_BY_USER, elfsplit_bindings_of(task), is_listed(__task_cred(task)));
	rcu_read_unlock();
}

static int on_commit_creds(struct kprobe *probe, struct pt_regs *regs)
{
	const struct cred *new = (const struct cred *)elfsplit_first_argument(regs);

	assign_bit(ELFSPLIT_BY_USER, elfsplit_bindings_of(current), is_listed(new));
	elfsplit_refresh_this_cpu();
	return 0;
}

static void changed(void)
{
	struct task_struct *process, *thread;

	rcu_read_lock();
	for_each_process_thread(process, thread)
		elfsplit_rebind_user(thread);
	rcu_read_unlock();

	/*
	 * That walk misjudges a task that is past the probe and does not have its new credentials
	 * yet. Wait for all such tasks, and walk again without unbinding.
	 */
	synchronize_rcu_tasks();
	rcu_read_lock();
	for_each_process_thread(process, thread) {
		if (is_listed(__task_cred(thread)))
			set_bit(ELFSPLIT_BY_USER, elfsplit_bindings_of(thread));
	}
	rcu_read_unlock();
	elfsplit_refresh_cpus();
}

static int parse(const char *text, union elfsplit_item *item)
{
	int err = kstrtou32(text, 10, &item->number);

	return err ?: uid_valid(KUIDT_INIT(item->number)) ? 0 : -EINVAL;
}

static int start(void)
{
	probe = (struct kprobe) { .symbol_name = "commit_creds", .pre_handler = on_commit_creds };
	return ELFSPLIT_BUILT_IN ? 0 : register_kprobe(&probe);
}

static void stop(void)
{
	if (!ELFSPLIT_BUILT_IN)
		unregister_kprobe(&probe);
}

struct elfsplit_binding elfsplit_users = {
	.uses_kprobes = !ELFSPLIT_BUILT_IN,
	.parse = parse,
	.start = start,
	.stop = stop,
	.changed = changed,
};
