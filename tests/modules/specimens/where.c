// SPDX-License-Identifier: GPL-2.0
/* Tells which copy runs: in the reading task, in two interrupts, and in two interfaces' polls. */

#include <linux/completion.h>
#include <linux/etherdevice.h>
#include <linux/interrupt.h>
#include <linux/irq.h>
#include <linux/irq_work.h>
#include <linux/netdevice.h>

#include "specimen.h"

/* Tests read one file at a time. */
static const char *seen_first, *seen_second, *seen_at_init;
static DECLARE_COMPLETION(done);

static int irqs[2];
module_param_array(irqs, int, NULL, 0444);
static int pending_irq;

static struct napi_struct *polls[2];

CASE(task)
{
	seq_printf(out, "%s\n", THIS_COPY);
	return 0;
}

static noinline void note_at_init(void)
{
	seen_at_init = THIS_COPY;
}

CASE(init)
{
	seq_printf(out, "%s\n", seen_at_init);
	return 0;
}

static irqreturn_t handler(int irq, void *unused)
{
	seen_first = THIS_COPY;
	return IRQ_WAKE_THREAD;
}

static irqreturn_t handler_thread(int irq, void *unused)
{
	seen_second = THIS_COPY;
	complete(&done);
	return IRQ_HANDLED;
}

static void raise_pending(struct irq_work *work)
{
	generic_handle_irq(pending_irq);
}

/* Interrupts the reader on its own CPU. */
static int interrupt(struct seq_file *out, int irq)
{
	static DEFINE_IRQ_WORK(work, raise_pending);

	pending_irq = irq;
	irq_work_queue(&work);
	wait_for_completion(&done);
	irq_work_sync(&work);
	seq_printf(out, "%s %s\n", seen_first, seen_second);
	return 0;
}

CASE(irq0) { return interrupt(out, irqs[0]); }
CASE(irq1) { return interrupt(out, irqs[1]); }

static int poll(struct napi_struct *napi, int budget)
{
	seen_first = THIS_COPY;
	napi_complete(napi);
	complete(&done);
	return 0;
}

/* Runs the softirq on top of the reader. */
static int receive(struct seq_file *out, struct napi_struct *napi)
{
	local_bh_disable();
	napi_schedule(napi);
	local_bh_enable();
	wait_for_completion(&done);
	seq_printf(out, "%s\n", seen_first);
	return 0;
}

CASE(poll0) { return receive(out, polls[0]); }
CASE(poll1) { return receive(out, polls[1]); }

static int __init add_irq(int *irq)
{
	*irq = irq_alloc_desc(NUMA_NO_NODE);
	if (*irq < 0)
		return *irq;
	irq_set_chip_and_handler(*irq, &dummy_irq_chip, handle_simple_irq);
	irq_clear_status_flags(*irq, IRQ_NOREQUEST);
	return request_threaded_irq(*irq, handler, handler_thread, 0, KBUILD_MODNAME, NULL);
}

static int __init add_interface(struct napi_struct **napi)
{
	static const struct net_device_ops operations;
	struct net_device *device = alloc_netdev(sizeof(**napi), "where%d", NET_NAME_ENUM, ether_setup);

	if (!device)
		return -ENOMEM;
	device->netdev_ops = &operations;
	*napi = netdev_priv(device);
	netif_napi_add(device, *napi, poll);
	napi_enable(*napi);
	return register_netdev(device);
}

static const struct specimen_case cases[] = {
	LISTED(task), LISTED(init), LISTED(irq0), LISTED(irq1), LISTED(poll0), LISTED(poll1),
};

static int __init where_init(void)
{
	note_at_init();
	return add_irq(&irqs[0]) ?: add_irq(&irqs[1]) ?: add_interface(&polls[0]) ?:
	       add_interface(&polls[1]) ?: add_cases(cases, ARRAY_SIZE(cases));
}
module_init(where_init);

MODULE_DESCRIPTION("Tells elfsplit's tests which copy runs");
MODULE_LICENSE("GPL");
