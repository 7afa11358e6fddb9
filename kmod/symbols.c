// SPDX-License-Identifier: GPL-2.0
/* What elfsplit.ko needs and the kernel does not export. If any is missing, the load fails. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/kprobes.h>
#include <linux/static_call.h>
#include <linux/tracepoint.h>

#include "elfsplit.h"

static const char *const tracepoint_names[ELFSPLIT_TRACEPOINTS] __initconst = {
	[ELFSPLIT_SCHED_SWITCH] = "sched_switch",
	[ELFSPLIT_TASK_NEWTASK] = "task_newtask",
	[ELFSPLIT_IRQ_HANDLER_ENTRY] = "irq_handler_entry",
	[ELFSPLIT_IRQ_HANDLER_EXIT] = "irq_handler_exit",
	[ELFSPLIT_SCHED_PROCESS_EXIT] = "sched_process_exit",
	[ELFSPLIT_SCHED_PROCESS_EXEC] = "sched_process_exec",
};

/* The compiler may have made a clone of it, which has the same first argument. */
const char *elfsplit_poll_name __ro_after_init = "__napi_poll.constprop.0";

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
static void *probe_function(const char *name)
{
	struct kprobe probe = { .symbol_name = name, .flags = KPROBE_FLAG_DISABLED };
	int err = register_kprobe(&probe);

	if (err)
		return ERR_PTR(err);
	unregister_kprobe(&probe);
	return elfsplit_probed_function(probe.addr);
}

void *elfsplit_find_function(const char *name)
{
	void *function = probe_function(name);

	if (!IS_ERR(function))
		return function;
	pr_err("cannot find or probe the kernel's function %s (error %ld)\n", name, PTR_ERR(function));
	return NULL;
}

int __init elfsplit_symbols_init(void)
{
	void (*make_task_dead)(int signal) = elfsplit_find_function("make_task_dead");
	unsigned int i;

	if (!make_task_dead)
		return -ENOENT;
	static_call_update(elfsplit_task_dead, make_task_dead);

	/* Bindings put kprobes on these. */
	if (IS_ERR(probe_function(elfsplit_poll_name))) {
		elfsplit_poll_name = "__napi_poll";
		if (!elfsplit_find_function(elfsplit_poll_name))
			return -ENOENT;
	}
	if (!elfsplit_find_function("commit_creds"))
		return -ENOENT;
	for_each_kernel_tracepoint(note_tracepoint, NULL);
	for (i = 0; i < ELFSPLIT_TRACEPOINTS; i++) {
		if (!tracepoints[i]) {
			pr_err("cannot find the kernel's tracepoint %s\n", tracepoint_names[i]);
			return -ENOENT;
		}
	}
	return 0;
}
