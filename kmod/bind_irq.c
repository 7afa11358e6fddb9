// SPDX-License-Identifier: GPL-2.0
/* Binds the handlers of listed interrupts, and their threads. */

#include <linux/interrupt.h>
#include <linux/irqnr.h>

#include "elfsplit.h"

/*
 * Handlers nest where one controller sits behind another. These are how deep, and the depth of
 * the outermost bound one or 0. Only their own CPU touches them, with interrupts off.
 */
static DEFINE_PER_CPU(unsigned int, depth);
static DEFINE_PER_CPU(unsigned int, bound_depth);

static void bind_thread(const struct irqaction *action)
{
	if (action && action->thread && !test_bit(ELFSPLIT_BY_IRQ, elfsplit_bindings_of(action->thread)))
		set_bit(ELFSPLIT_BY_IRQ, elfsplit_bindings_of(action->thread));
}

static void before_handler(void *data, int irq, struct irqaction *action)
{
	unsigned int now = __this_cpu_inc_return(depth);

	if (!elfsplit_list_has(&elfsplit_irqs, irq))
		return;
	bind_thread(action);
	bind_thread(action->secondary);
	if (!__this_cpu_read(bound_depth)) {
		__this_cpu_write(bound_depth, now);
		this_cpu_or(__elfsplit_context, ELFSPLIT_FOR_IRQ);
	}
}

static void after_handler(void *data, int irq, struct irqaction *action, int result)
{
	unsigned int now = __this_cpu_read(depth);

	/* The handler began before we did. */
	if (!now)
		return;
	if (now == __this_cpu_read(bound_depth)) {
		__this_cpu_write(bound_depth, 0);
		this_cpu_and(__elfsplit_context, (u8)~ELFSPLIT_FOR_IRQ);
	}
	__this_cpu_write(depth, now - 1);
}

/* The threads that stay bound are marked again at their next interrupt, before they run. */
static void changed(void)
{
	elfsplit_bind_tasks(ELFSPLIT_BY_IRQ, false);
}

static int parse(const char *text, union elfsplit_item *item)
{
	int err = kstrtou32(text, 10, &item->number);

	return err ?: item->number < nr_irqs ? 0 : -EINVAL;
}

static int start(void)
{
	int err = elfsplit_hook(ELFSPLIT_IRQ_HANDLER_EXIT, after_handler);

	if (err)
		return err;
	err = elfsplit_hook(ELFSPLIT_IRQ_HANDLER_ENTRY, before_handler);
	if (err)
		elfsplit_unhook(ELFSPLIT_IRQ_HANDLER_EXIT, after_handler);
	else if (ELFSPLIT_BUILT_IN)
		static_branch_inc(&elfsplit_binds_interrupts);
	return err;
}

static void stop(void)
{
	if (ELFSPLIT_BUILT_IN)
		static_branch_dec(&elfsplit_binds_interrupts);
	/* This waits for the handlers that are under way, so each still gets its after_handler(). */
	elfsplit_unhook(ELFSPLIT_IRQ_HANDLER_ENTRY, before_handler);
	elfsplit_unhook(ELFSPLIT_IRQ_HANDLER_EXIT, after_handler);
}

struct elfsplit_binding elfsplit_irqs = {
	.parse = parse,
	.start = start,
	.stop = stop,
	.changed = changed,
};
