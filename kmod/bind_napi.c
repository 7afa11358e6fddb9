// SPDX-License-Identifier: GPL-2.0
/*
 * Binds the receive polls of listed network interfaces: the driver's poll, and every split module
 * that it hands packets to. Interfaces are known by name, in any namespace, and need not exist yet.
 */

#include <linux/kprobes.h>
#include <linux/netdevice.h>

#include "elfsplit.h"

/* Registered while the list is not empty. Guarded by elfsplit_mutex. */
static struct kretprobe probe;

bool elfsplit_interface_is_listed(const struct net_device *device)
{
	const struct elfsplit_list *list;
	bool found = false;
	unsigned int i;

	rcu_read_lock();
	list = rcu_dereference(elfsplit_interfaces.list);
	for (i = 0; list && i < list->count && !found; i++)
		found = !strncmp(list->items[i].name, device->name, IFNAMSIZ);
	rcu_read_unlock();
	return found;
}

/* Returns 0 to ask for after_poll(). Softirqs are off in between, so both run on one CPU. */
static int before_poll(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	const struct napi_struct *napi = (const struct napi_struct *)elfsplit_first_argument(regs);

	if (!napi->dev || !elfsplit_interface_is_listed(napi->dev))
		return 1;
	this_cpu_or(__elfsplit_context, ELFSPLIT_FOR_POLL);
	return 0;
}

static void unbind_this_cpu(void *unused)
{
	this_cpu_and(__elfsplit_context, (u8)~ELFSPLIT_FOR_POLL);
}

static int after_poll(struct kretprobe_instance *instance, struct pt_regs *regs)
{
	unbind_this_cpu(NULL);
	return 0;
}

static int parse(const char *text, union elfsplit_item *item)
{
	if (!dev_valid_name(text))
		return -EINVAL;
	strscpy(item->name, text, sizeof(item->name));
	return 0;
}

static int start(void)
{
	if (ELFSPLIT_BUILT_IN) {
		static_branch_enable(&elfsplit_binds_interfaces);
		return 0;
	}
	probe = (struct kretprobe) {
		.kp.symbol_name = elfsplit_poll_name,
		.entry_handler = before_poll,
		.handler = after_poll,
		/* Polls do not nest, so none is ever missed. */
		.maxactive = 2 * num_possible_cpus(),
	};
	return register_kretprobe(&probe);
}

static void stop(void)
{
	if (ELFSPLIT_BUILT_IN) {
		static_branch_disable(&elfsplit_binds_interfaces);
		return;
	}
	unregister_kretprobe(&probe);
	/* A poll that was under way has lost its after_poll(). */
	on_each_cpu(unbind_this_cpu, NULL, true);
}

struct elfsplit_binding elfsplit_interfaces = {
	.has_names = true,
	.uses_kprobes = !ELFSPLIT_BUILT_IN,
	.parse = parse,
	.start = start,
	.stop = stop,
};
