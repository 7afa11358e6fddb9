// SPDX-License-Identifier: GPL-2.0
/* Runs the assembly of shapes_asm.S. */

#include <asm/desc.h>

#include "specimen.h"

long shape_flags(long value);
long shape_odd_frame(long value);
long shape_two_pages(long value);
long shape_moved_stack(long words);
long shape_through_memory(long value);
long shape_jump_table(long value);
long shape_far_jump(long value);
long shape_loop(long value);
long shape_array(long value);

CASE(results)
{
	seq_printf(out, "%ld %ld %ld %ld %ld %ld %ld %ld %ld %ld\n", shape_flags(7),
		   shape_odd_frame(5), shape_odd_frame(6), shape_two_pages(34), shape_through_memory(7),
		   shape_jump_table(0), shape_far_jump(0), shape_far_jump(7), shape_loop(3),
		   shape_array(2));
	return 0;
}

CASE(jump_table)
{
	seq_printf(out, "%s\n", copy_at(shape_jump_table(1)));
	return 0;
}

CASE(moved_stack)
{
	/* Leaves something behind for shape_moved_stack() to find. */
	seq_printf(out, "%s ", THIS_COPY);
	seq_puts(out, shape_moved_stack(100) ? "stale\n" : "zeros\n");
	return 0;
}

CASE(moved_too_far)
{
	seq_printf(out, "%ld\n", shape_moved_stack(100000));
	return 0;
}

/* The kernel notes that nobody handles it, and goes on. */
#define UNUSED_VECTOR 0xd0

void call_interrupt_stub(unsigned long stub);

/* As KVM does for an interrupt that arrives in a guest: the stub has no symbol of its own. */
CASE(interrupt_stub)
{
	struct desc_ptr table;

	store_idt(&table);
	local_irq_disable();
	call_interrupt_stub(gate_offset((gate_desc *)table.address + UNUSED_VECTOR));
	local_irq_enable();
	seq_puts(out, "good\n");
	return 0;
}

static const struct specimen_case cases[] = {
	LISTED(results), LISTED(jump_table), LISTED(moved_stack), LISTED(moved_too_far),
	LISTED(interrupt_stub),
};

static int __init shapes_init(void)
{
	return add_cases(cases, ARRAY_SIZE(cases));
}
module_init(shapes_init);

static void __exit shapes_exit(void)
{
	remove_proc_subtree(KBUILD_MODNAME, NULL);
}
module_exit(shapes_exit);

MODULE_DESCRIPTION("Unusual assembly for elfsplit's tests");
MODULE_LICENSE("GPL");
