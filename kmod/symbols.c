// SPDX-License-Identifier: GPL-2.0
/*
 * All that elfsplit.ko needs and the kernel does not export. If any is missing, the load fails:
 * our own, or that of the first position-independent module for what only those need.
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/kprobes.h>
#include <linux/slab.h>
#include <linux/static_call.h>
#include <linux/tracepoint.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>
#include <asm/ibt.h>

#include "elfsplit.h"

static const char *const tracepoint_names[ELFSPLIT_TRACEPOINTS] __initconst = {
	[ELFSPLIT_SCHED_SWITCH] = "sched_switch",
	[ELFSPLIT_TASK_NEWTASK] = "task_newtask",
	[ELFSPLIT_IRQ_HANDLER_ENTRY] = "irq_handler_entry",
	[ELFSPLIT_IRQ_HANDLER_EXIT] = "irq_handler_exit",
	[ELFSPLIT_SCHED_PROCESS_EXIT] = "sched_process_exit",
};

/* The functions that bindings put kprobes on. */
static const char *const probed_names[] __initconst = { "commit_creds", "__napi_poll" };

static struct tracepoint *tracepoints[ELFSPLIT_TRACEPOINTS] __ro_after_init;

/* A direct call: the kernel has sealed the ENDBR of each function whose address it never takes. */
DEFINE_STATIC_CALL_NULL(elfsplit_task_dead, elfsplit_make_task_dead);

void elfsplit_make_task_dead(int signal)
{
	static_call(elfsplit_task_dead)(signal);
}

int elfsplit_hook(enum elfsplit_tracepoint tracepoint, void *probe)
{
	return tracepoint_probe_register(tracepoints[tracepoint], probe, NULL);
}

/* Returns when no CPU is in the probe any more. */
void elfsplit_unhook(enum elfsplit_tracepoint tracepoint, void *probe)
{
	tracepoint_probe_unregister(tracepoints[tracepoint], probe, NULL);
	tracepoint_synchronize_unregister();
}

static void __init note_tracepoint(struct tracepoint *tracepoint, void *unused)
{
	int index = match_string(tracepoint_names, ELFSPLIT_TRACEPOINTS, tracepoint->name);

	if (index >= 0)
		tracepoints[index] = tracepoint;
}

/* Kprobes are the one exported way from a name to an address. */
void *elfsplit_find_function(const char *name)
{
	struct kprobe probe = { .symbol_name = name, .flags = KPROBE_FLAG_DISABLED };
	int err = register_kprobe(&probe);
	u32 before;

	if (err) {
		pr_err("cannot find or probe the kernel's function %s (error %d)\n", name, err);
		return NULL;
	}
	unregister_kprobe(&probe);
	/* A probe goes after the ENDBR. */
	if (!get_kernel_nofault(before, (u32 *)probe.addr - 1) && is_endbr(before))
		return probe.addr - sizeof(before);
	return probe.addr;
}

int __init elfsplit_symbols_init(void)
{
	void (*make_task_dead)(int signal) = elfsplit_find_function("make_task_dead");
	unsigned int i;

	if (!make_task_dead)
		return -ENOENT;
	static_call_update(elfsplit_task_dead, make_task_dead);

	for (i = 0; i < ARRAY_SIZE(probed_names); i++) {
		if (!elfsplit_find_function(probed_names[i]))
			return -ENOENT;
	}
	for_each_kernel_tracepoint(note_tracepoint, NULL);
	for (i = 0; i < ELFSPLIT_TRACEPOINTS; i++) {
		if (!tracepoints[i]) {
			pr_err("cannot find the kernel's tracepoint %s\n", tracepoint_names[i]);
			return -ENOENT;
		}
	}
	return 0;
}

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
