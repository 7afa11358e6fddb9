// SPDX-License-Identifier: GPL-2.0
/* Ordinary bugs, each some calls deep, so that its trace has something to get right. */

#include <linux/irq_work.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "witness.h"

typedef void (*handler)(void);

/* The bug: count is more than the table holds. */
static noinline void fill_handlers(unsigned int count)
{
	handler table[2], *next = OPAQUE(&table[0]);

	while (count--)
		WRITE_ONCE(*next++, witness_landing);
	barrier_data(table);
}

static int overflow_in_thread(void *unused)
{
	/* The overflow ends in here. */
	char room[256];

	barrier_data(room);
	fill_handlers(OPAQUE(12));
	barrier_data(room);
	return 0;
}

CASE(overflow)
{
	witness_in_thread(overflow_in_thread);
	return 0;
}

static noinline long read_through(long pointer)
{
	return *(long *)pointer;
}

static long inner_entry(long pointer)
{
	return OPAQUE(read_through(pointer));
}

CASE(null_read)
{
	seq_printf(out, "%ld\n", witness_call(inner_entry, 0));
	return 0;
}

static noinline void insist(bool condition)
{
	BUG_ON(!condition);
}

CASE(failed_assertion)
{
	insist(OPAQUE(false));
	seq_puts(out, "went on\n");
	return 0;
}

/* Copies more than the object has. */
CASE(long_copy)
{
	char *object = kzalloc(32, GFP_KERNEL);

	seq_printf(out, "%lu\n", copy_to_user((void __user *)PAGE_SIZE, OPAQUE(object), OPAQUE(200)));
	kfree(object);
	return 0;
}

static bool has_warned;

static void warn_in_interrupt(struct irq_work *work)
{
	WARN_ON(work);
	WRITE_ONCE(has_warned, true);
}

static noinline void await_interrupt(void)
{
	static DEFINE_IRQ_WORK(work, warn_in_interrupt);

	WRITE_ONCE(has_warned, false);
	local_irq_disable();
	irq_work_queue(&work);
	/* Unlike local_irq_enable(), this is sure to be interrupted in this function. */
	native_irq_enable();
	while (!READ_ONCE(has_warned))
		cpu_relax();
}

CASE(interrupted)
{
	await_interrupt();
	seq_puts(out, "went on\n");
	return 0;
}

const struct specimen_case nomad_bugs[] = {
	LISTED(overflow), LISTED(null_read), LISTED(failed_assertion), LISTED(long_copy),
	LISTED(interrupted), { }
};
