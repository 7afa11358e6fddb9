// SPDX-License-Identifier: GPL-2.0
/* Ordinary bugs: forgotten initialization, recursion without an end, and wrong function pointers. */

#include <linux/completion.h>
#include <linux/delay.h>
#include <linux/filter.h>
#include <linux/irq_work.h>
#include <linux/kthread.h>
#include <linux/sched/mm.h>
#include <linux/sched/task_stack.h>
#include <linux/timekeeping.h>
#include <linux/timer.h>
#include <linux/workqueue.h>
#ifdef CONFIG_X86
#include <asm/fpu/api.h>
#endif

#include "specimen.h"

/* Debian's kernels zero every local variable that does not have this. */
#define FORGOTTEN __attribute__((uninitialized))

/* The bytes of a gate, or those of endbr64 and of the call of __fentry__. */
#define PREAMBLE (IS_ENABLED(CONFIG_MIPS) ? 8 : IS_ENABLED(CONFIG_X86_KERNEL_IBT) ? 9 : 5)

#define LITTER 0x5a

/* Hides a value from the compiler, which would otherwise see the bug and remove it. */
#define OPAQUE(value) ({ __auto_type hidden = (value); OPTIMIZER_HIDE_VAR(hidden); hidden; })

/* Stale stack */

static noinline void litter_stack(void)
{
	char secret[2048];

	memset(secret, LITTER, sizeof(secret));
	barrier_data(secret);
}

static noinline const char *judge(const char *bytes, size_t size)
{
	if (memchr(bytes, LITTER, size))
		return "stale";
	return memchr_inv(bytes, 0, size) ? "other" : "zeros";
}

static noinline const char *read_small(void)
{
	char reply[96] FORGOTTEN;

	return judge(OPAQUE(&reply[0]), sizeof(reply));
}

static noinline const char *read_large(void)
{
	char reply[600] FORGOTTEN;

	return judge(OPAQUE(&reply[0]), sizeof(reply));
}

static noinline const char *read_variable(size_t size)
{
#ifdef __CHECKER__
	char reply[1];
#else
	char reply[size] FORGOTTEN;
#endif

	return judge(OPAQUE(&reply[0]), size);
}

CASE(stale)
{
	const char *small, *large, *variable;

	/* An interrupt would leave litter of its own. */
	local_irq_disable();
	litter_stack();
	small = read_small();
	litter_stack();
	large = read_large();
	litter_stack();
	variable = read_variable(OPAQUE(333));
	local_irq_enable();
	seq_printf(out, "%s %s %s\n", small, large, variable);
	return 0;
}

/* Stack exhaustion */

struct parcel {
	const struct parcel *next;
	long weight;
};

/* The bug: this list has a cycle. */
static const struct parcel cycle = { &cycle, 1 };

static noinline long weigh(const struct parcel *node)
{
	long rest = node->next ? weigh(node->next) : 0;

	OPTIMIZER_HIDE_VAR(rest);
	return rest + node->weight;
}

static long weigh_cycle(long unused)
{
	return weigh(OPAQUE(&cycle));
}

static noinline long fill_huge_frame(void)
{
	char frame[40000] FORGOTTEN;

	*OPAQUE(&frame[0]) = 1;
	barrier_data(frame);
	return 1;
}

CASE(recursion)
{
	seq_printf(out, "%ld\n", weigh(OPAQUE(&cycle)));
	return 0;
}

CASE(huge_frame)
{
	seq_printf(out, "%ld\n", fill_huge_frame());
	return 0;
}

/* Where no guard page follows a stack, this ruins only the word by which the scheduler notices. */
static noinline void write_at_stack_end(void)
{
	unsigned long frame[THREAD_SIZE / sizeof(long)] FORGOTTEN;
	unsigned long *words = OPAQUE(&frame[0]);
	size_t index = end_of_stack(current) - words;

	if (index < ARRAY_SIZE(frame))
		WRITE_ONCE(words[index], 0);
}

CASE(frame_over_stack_end)
{
	local_irq_disable();
	write_at_stack_end();
	local_irq_enable();
	msleep(1);
	return 0;
}

CASE(huge_array)
{
	seq_printf(out, "%s\n", read_variable(OPAQUE(1UL << 20)));
	return 0;
}

CASE(negative_array)
{
	seq_printf(out, "%s\n", read_variable(OPAQUE(-4096L)));
	return 0;
}

CASE(recursion_under_lock)
{
	pr_info("bugs: the lock's holder got %ld\n", bystander_call_locked(weigh_cycle, 0));
	return 0;
}

/* These run with nobody waiting for them, since they never finish. */

static void weigh_in_timer(struct timer_list *timer)
{
	weigh(OPAQUE(&cycle));
	pr_info("bugs: the timer finished\n");
}

static void weigh_in_irq(struct irq_work *work)
{
	weigh(OPAQUE(&cycle));
	pr_info("bugs: the interrupt finished\n");
}

static void weigh_in_work(struct work_struct *work)
{
	weigh(OPAQUE(&cycle));
	pr_info("bugs: the work finished\n");
}

static DEFINE_TIMER(timer, weigh_in_timer);
static DEFINE_IRQ_WORK(irq_work, weigh_in_irq);
static DECLARE_WORK(work, weigh_in_work);

CASE(recursion_in_softirq)
{
	mod_timer(&timer, jiffies + 1);
	msleep(100);
	return 0;
}

CASE(recursion_in_hardirq)
{
	irq_work_queue(&irq_work);
	irq_work_sync(&irq_work);
	return 0;
}

CASE(recursion_in_worker)
{
	schedule_work(&work);
	msleep(100);
	return 0;
}

static int weigh_in_thread(void *unused)
{
	return weigh(OPAQUE(&cycle));
}

CASE(recursion_in_thread)
{
	struct task_struct *thread = kthread_run(weigh_in_thread, NULL, "bugs");

	/* Long enough for a thread that has ended to be freed. */
	msleep(500);
	if (!IS_ERR(thread))
		kthread_stop(thread);
	return 0;
}

/* Function pointers */

typedef long (*operation)(long);

static noinline long triple(long value)
{
	return 3 * value;
}

/* MIPS32 executes data, but has no instruction -1. */
static long table_of_numbers[4] = { -1, 2, 3, 4 };

static noinline long tail_call(operation function, long value)
{
	return function(value);
}

static noinline int call(struct seq_file *out, unsigned long address)
{
	((operation)OPAQUE(address))(7);
	seq_puts(out, "called\n");
	return 0;
}

CASE(good_pointers)
{
	seq_printf(out, "%ld %ld %lu %ld\n", OPAQUE(&triple)(7), OPAQUE(&bystander_double)(7),
		   OPAQUE(&int_sqrt)(49), tail_call(OPAQUE(&triple), 1));
	return 0;
}

/* Once it is compiled, a classic filter is code without a symbol. */
CASE(filter)
{
	struct sock_filter code = BPF_STMT(BPF_RET | BPF_K, 42);
	struct sock_fprog_kern source = { 1, &code };
	struct bpf_prog *program;
	int err = bpf_prog_create(&program, &source);

	if (err)
		return err;
	seq_printf(out, "%d %u\n", program->jited, bpf_prog_run_pin_on_cpu(program, NULL));
	bpf_prog_destroy(program);
	return 0;
}

CASE(null_pointer) { return call(out, 0); }
CASE(user_pointer) { return call(out, current->mm->start_code); }
CASE(data_pointer) { return call(out, (unsigned long)table_of_numbers); }
CASE(wild_pointer) { return call(out, (0xdeadUL << (BITS_PER_LONG - 16)) + 0x100); }
CASE(inside_split) { return call(out, (unsigned long)OPAQUE(&triple) + PREAMBLE); }
CASE(inside_unsplit) { return call(out, (unsigned long)bystander_double + PREAMBLE); }
CASE(inside_core) { return call(out, (unsigned long)ktime_get + PREAMBLE); }

CASE(inside_by_tail_call)
{
	tail_call((operation)((unsigned long)OPAQUE(&triple) + PREAMBLE), 7);
	seq_puts(out, "called\n");
	return 0;
}

CASE(pointer_under_own_lock)
{
	static DEFINE_SPINLOCK(lock);

	rcu_read_lock();
	spin_lock_irq(&lock);
	call(out, (unsigned long)OPAQUE(&triple) + PREAMBLE);
	spin_unlock_irq(&lock);
	rcu_read_unlock();
	return 0;
}

#ifdef CONFIG_X86
CASE(pointer_with_fpu)
{
	kernel_fpu_begin();
	call(out, 0);
	kernel_fpu_end();
	return 0;
}

CASE(fpu_usable)
{
	seq_printf(out, "%d\n", irq_fpu_usable());
	return 0;
}
#endif

static long descend(long depth)
{
	long rest = depth ? OPAQUE(&descend)(depth - 1) : 0;

	OPTIMIZER_HIDE_VAR(rest);
	return rest + 1;
}

static long descend_then_fail(long depth)
{
	return OPAQUE(&descend)(depth) + ((operation)OPAQUE(0UL))(1);
}

/* Many entries that have returned lie above the one that fails, and many open ones below it. */
CASE(pointer_after_many_entries)
{
	pr_info("bugs: the lock's holder got %ld\n", bystander_call_twice(descend, descend_then_fail, 40));
	return 0;
}

static noinline long call_null(long value)
{
	value = ((operation)OPAQUE(0UL))(value);
	return OPAQUE(value);
}

/* Its exception entry keeps it from moving, so it calls moved code through a wrapper. */
static noinline long relay(long value)
{
#ifdef CONFIG_X86
	asm volatile("1: nop; 2:\n" _ASM_EXTABLE(1b, 2b));
#endif
	value = call_null(value);
	pr_info("bugs: the relay finished\n");
	return value;
}

static long call_relay(long value)
{
	return OPAQUE(relay(value)) + 1;
}

CASE(pointer_below_fixup)
{
	pr_info("bugs: the lock's holder got %ld\n", bystander_call_locked(call_relay, 0));
	return 0;
}

static long descend_for_ever(long depth)
{
	depth = OPAQUE(&descend_for_ever)(depth + 1);
	return OPAQUE(depth) + 1;
}

/* In a module that moves, each call takes a fresh stack for as long as there are any. */
CASE(recursion_by_pointer)
{
	pr_info("bugs: the lock's holder got %ld\n", bystander_call_locked(descend_for_ever, 0));
	return 0;
}

static long read_too_much(long size)
{
	return OPAQUE(strlen(read_variable(size))) + 1;
}

/* The way back leads through a frame of variable size. */
CASE(array_under_lock)
{
	pr_info("bugs: the lock's holder got %ld\n", bystander_call_locked(read_too_much, 1L << 20));
	return 0;
}

static long jump_to_null(long value)
{
	return OPAQUE(tail_call((operation)OPAQUE(0UL), value)) + 1;
}

/* The way back starts where a frame has been released. */
CASE(tail_call_under_lock)
{
	pr_info("bugs: the lock's holder got %ld\n", bystander_call_locked(jump_to_null, 0));
	return 0;
}

static const struct specimen_case cases[] = {
	LISTED(stale), LISTED(recursion), LISTED(huge_frame), LISTED(huge_array),
	LISTED(negative_array), LISTED(recursion_under_lock), LISTED(recursion_in_softirq),
	LISTED(recursion_in_hardirq), LISTED(recursion_in_worker), LISTED(good_pointers),
	LISTED(null_pointer), LISTED(user_pointer), LISTED(data_pointer), LISTED(wild_pointer),
	LISTED(inside_split), LISTED(inside_unsplit), LISTED(inside_core),
	LISTED(inside_by_tail_call), LISTED(pointer_under_own_lock), LISTED(recursion_in_thread),
	LISTED(pointer_after_many_entries), LISTED(pointer_below_fixup), LISTED(recursion_by_pointer),
	LISTED(frame_over_stack_end), LISTED(filter), LISTED(array_under_lock),
	LISTED(tail_call_under_lock),
#ifdef CONFIG_X86
	LISTED(pointer_with_fpu), LISTED(fpu_usable),
#endif
};

static int __init bugs_init(void)
{
	return add_cases(cases, ARRAY_SIZE(cases));
}
module_init(bugs_init);

MODULE_DESCRIPTION("Ordinary bugs for elfsplit's tests");
MODULE_LICENSE("GPL");
