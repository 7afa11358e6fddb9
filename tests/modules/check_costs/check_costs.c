// SPDX-License-Identifier: GPL-2.0
/* As it loads, this times each kind of thing that isolation checks, and logs "cost: KIND: NS". */

#include <linux/ktime.h>
#include <linux/module.h>
#include <linux/percpu.h>
#include <linux/slab.h>

#define TIMES 1000

static DEFINE_PER_CPU(int, counter);
static DEFINE_SPINLOCK(lock);

/* The best of a few rounds has had no interrupt. */
#define MEASURE(kind, statement) do {						\
	s64 best = S64_MAX;							\
	int round, i;								\
										\
	for (round = 0; round < 10; round++) {					\
		ktime_t start = ktime_get(), taken;				\
										\
		for (i = 0; i < TIMES; i++)					\
			statement;						\
		taken = ktime_get() - start;					\
		best = min(best, taken);					\
	}									\
	pr_info("cost: %s: %lld\n", kind, DIV_ROUND_CLOSEST(best, TIMES));	\
} while (0)

static noinline void leaf(void)
{
	barrier();
}

static noinline void caller(void)
{
	leaf();
	barrier();
}

static int __init check_costs_init(void)
{
	int *heap = kmalloc(64, GFP_KERNEL), local, *frame = &local;
	void (*pointer)(void) = leaf;

	if (!heap)
		return -ENOMEM;
	OPTIMIZER_HIDE_VAR(frame);
	OPTIMIZER_HIDE_VAR(pointer);
	MEASURE("a store to an allocation", WRITE_ONCE(*heap, 0));
	MEASURE("a store through a pointer to a frame", WRITE_ONCE(*frame, 0));
	MEASURE("a store to a per-CPU variable", this_cpu_inc(counter));
	MEASURE("the shadow stack, for a call and its return", caller());
	MEASURE("an indirect call", pointer());
	MEASURE("spin_lock and spin_unlock", ({ spin_lock(&lock); spin_unlock(&lock); }));
	MEASURE("kmalloc and kfree of 64 bytes", kfree(kmalloc(64, GFP_KERNEL)));
	kfree(heap);
	return 0;
}

static void __exit check_costs_exit(void)
{
}

module_init(check_costs_init);
module_exit(check_costs_exit);

MODULE_DESCRIPTION("Times what isolation checks");
MODULE_LICENSE("GPL");
