// SPDX-License-Identifier: GPL-2.0
/* What moved code needs and the kernel does not export. Without it, no such module loads. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/kprobes.h>
#include <linux/slab.h>
#include <linux/static_call.h>
#include <linux/vmalloc.h>

#include "elfsplit.h"
#include "moving.h"

DEFINE_STATIC_CALL_RET0(elfsplit_lookup_name, kallsyms_lookup_name);
DEFINE_STATIC_CALL_RET0(elfsplit_vm_area, __get_vm_area_caller);
DEFINE_STATIC_CALL_RET0(elfsplit_bug, report_bug);

static struct list_head *kprobe_bans;
static struct mutex *kprobe_lock;

static void *find_variable(const char *name)
{
	void *variable = (void *)static_call(elfsplit_lookup_name)(name);

	if (!variable)
		pr_err("cannot find the kernel's variable %s; it needs CONFIG_KALLSYMS_ALL\n", name);
	return variable;
}

int elfsplit_find_moving_symbols(void)
{
	typeof(&kallsyms_lookup_name) lookup_name = elfsplit_find_function("kallsyms_lookup_name");
	typeof(&__get_vm_area_caller) vm_area = elfsplit_find_function("__get_vm_area_caller");
	typeof(&report_bug) bug = elfsplit_find_function("report_bug");

	if (!lookup_name || !vm_area || !bug)
		return -ENOENT;
	static_call_update(elfsplit_lookup_name, lookup_name);
	static_call_update(elfsplit_vm_area, vm_area);
	static_call_update(elfsplit_bug, bug);
	kprobe_bans = find_variable("kprobe_blacklist");
	kprobe_lock = find_variable("kprobe_mutex");
	return kprobe_bans && kprobe_lock ? 0 : -ENOENT;
}

struct vm_struct *elfsplit_get_vm_area(unsigned long size, unsigned long flags, unsigned long start,
				       unsigned long end)
{
	return static_call(elfsplit_vm_area)(size, flags, start, end, (void *)_RET_IP_);
}

enum bug_trap_type elfsplit_report_bug(unsigned long address, struct pt_regs *regs)
{
	return static_call(elfsplit_bug)(address, regs);
}

/* A module's own blacklist takes a search of its symbols for each function. */
struct kprobe_blacklist_entry *elfsplit_ban_kprobes(unsigned long start, unsigned long end)
{
	struct kprobe_blacklist_entry *ban = kmalloc(sizeof(*ban), GFP_KERNEL);

	if (!ban)
		return NULL;
	ban->start_addr = start;
	ban->end_addr = end;
	mutex_lock(kprobe_lock);
	list_add_tail_rcu(&ban->list, kprobe_bans);
	mutex_unlock(kprobe_lock);
	return ban;
}

void elfsplit_allow_kprobes(struct kprobe_blacklist_entry *ban)
{
	mutex_lock(kprobe_lock);
	list_del_rcu(&ban->list);
	mutex_unlock(kprobe_lock);
	/* The kernel reads the list with only preemption off. */
	synchronize_rcu_expedited();
	kfree(ban);
}
