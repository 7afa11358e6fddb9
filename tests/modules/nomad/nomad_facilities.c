// SPDX-License-Identifier: GPL-2.0
/* What the specimen facilities.c leaves out. Each case also says whether it ran far away. */

#include <linux/completion.h>
#include <linux/delay.h>
#include <linux/irq_work.h>
#include <linux/jump_label.h>
#include <linux/kthread.h>
#include <linux/timer.h>
#include <linux/tracepoint.h>
#include <linux/uaccess.h>
#include <asm/msr.h>

#include "witness.h"

/* Returns 0 after the fixup. The exception entry is in this function, so it has to stay. */
static noinline int load_bad_segment(unsigned short selector)
{
	unsigned short before, after;

	savesegment(es, before);
	loadsegment(es, selector);
	savesegment(es, after);
	loadsegment(es, before);
	return after;
}

static noinline int read_msr(u32 number)
{
	u64 value;

	return rdmsrl_safe(number, &value);
}

CASE(faults)
{
	int __user *unmapped = (int __user *)PAGE_SIZE;
	int value, got = get_user(value, unmapped), put = put_user(value, unmapped);

	seq_printf(out, "%s %d %d %d %d\n", witness_where(), got, put,
		   load_bad_segment(0xfff8), read_msr(MSR_EFER));
	return 0;
}

static DEFINE_STATIC_KEY_FALSE(key);
/* Odd while the key is changing. Half of it is how often it has. */
static atomic_t phase;
static atomic_t wrong_turns, turns_while_changing;

static noinline bool takes_branches(void)
{
	return static_branch_unlikely(&key) && OPAQUE(true) && static_branch_likely(&key);
}

static long take_turn(long unused)
{
	int before = atomic_read(&phase);
	bool is_taken = takes_branches();

	if (before & 1)
		atomic_inc(&turns_while_changing);
	else if (before == atomic_read(&phase) && is_taken != !!(before & 2))
		atomic_inc(&wrong_turns);
	return 0;
}

static int take_turns(void *unused)
{
	while (!kthread_should_stop()) {
		witness_call(take_turn, 0);
		cond_resched();
		/* Lets an emulator's other CPU run. */
		cpu_relax();
	}
	return 0;
}

CASE(flips)
{
	struct task_struct *runner = kthread_run_on_cpu(take_turns, NULL, 1, "nomad/%u");
	int round;

	if (IS_ERR(runner))
		return PTR_ERR(runner);
	set_cpus_allowed_ptr(current, cpumask_of(0));
	for (round = 0; round < 200; round++) {
		atomic_inc(&phase);
		if (round & 1)
			static_branch_disable(&key);
		else
			static_branch_enable(&key);
		atomic_inc(&phase);
		cpu_relax();
	}
	kthread_stop(runner);
	seq_printf(out, "%s %d %d\n", witness_where(), atomic_read(&wrong_turns),
		   atomic_read(&turns_while_changing) > 0);
	return 0;
}

DECLARE_TRACE(nomad_event, TP_PROTO(long amount), TP_ARGS(amount));
DEFINE_TRACE(nomad_event, TP_PROTO(long amount), TP_ARGS(amount));

static void add_amount(void *sum, long amount)
{
	*(long *)sum += amount;
}

/* One probe is reached by a static call, and two by a loop. */
CASE(tracepoint)
{
	long first = 0, second = 0;

	trace_nomad_event(1);
	register_trace_nomad_event(add_amount, &first);
	trace_nomad_event(20);
	register_trace_nomad_event(add_amount, &second);
	trace_nomad_event(300);
	unregister_trace_nomad_event(add_amount, &first);
	unregister_trace_nomad_event(add_amount, &second);
	trace_nomad_event(4000);
	seq_printf(out, "%s %ld %ld\n", witness_where(), first, second);
	return 0;
}

static DEFINE_PER_CPU(long, tally);
static DEFINE_PER_CPU(int, tallies[4]);

CASE(per_cpu_data)
{
	int cpu;

	seq_puts(out, witness_where());
	for_each_online_cpu(cpu) {
		set_cpus_allowed_ptr(current, cpumask_of(cpu));
		this_cpu_write(tally, 10);
		this_cpu_add(tally, raw_smp_processor_id());
		this_cpu_write(tallies[OPAQUE(2)], 20 + cpu);
	}
	for_each_online_cpu(cpu)
		seq_printf(out, " %ld %d", per_cpu(tally, cpu), per_cpu(tallies[2], cpu));
	seq_printf(out, " %s\n", current->comm);
	return 0;
}

/* Each argument has a weight of its own, so that none can stand in for another. */
static long weigh_7(long a, long b, long c, long d, long e, long f, long g)
{
	return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g;
}

static long weigh_14(long a, long b, long c, long d, long e, long f, long g,
		     long h, long i, long j, long k, long l, long m, long n)
{
	return weigh_7(a, b, c, d, e, f, g) + 8 * h + 9 * i + 10 * j + 11 * k + 12 * l + 13 * m + 14 * n;
}

static long weigh_any(int count, ...)
{
	va_list arguments;
	long sum = 0;
	int i;

	va_start(arguments, count);
	for (i = 1; i <= count; i++)
		sum += i * va_arg(arguments, long);
	va_end(arguments);
	return sum;
}

CASE(arguments)
{
	seq_printf(out, "%ld %ld %ld\n", witness_call_7(weigh_7), witness_call_14(weigh_14),
		   witness_call_variadic(weigh_any));
	return 0;
}

/* Reads the command's name and writes it back. The size is hidden, or nothing would be checked. */
static long copy_name(char *buffer)
{
	char __user *name = (char __user *)current->mm->arg_start;

	if (copy_from_user(buffer, name, OPAQUE(4)) || copy_to_user(name, buffer, OPAQUE(4)))
		return '?';
	return buffer[0];
}

static int copies(struct seq_file *out, void *lent)
{
	char own[64] = "";

	seq_printf(out, "%s %c %c %c\n", witness_where(), (char)copy_name(lent),
		   (char)copy_name(OPAQUE(&own[0])), (char)witness_lend_buffer(copy_name));
	return 0;
}

static DECLARE_COMPLETION(done);
static char seen[32];

static void note_context(void)
{
	snprintf(seen, sizeof(seen), "%s %s", witness_where(),
		 in_hardirq() ? "hardirq" : in_serving_softirq() ? "softirq" : "task");
	complete(&done);
}

static void on_irq_work(struct irq_work *work)
{
	note_context();
}

static void on_timer(struct timer_list *timer)
{
	note_context();
}

CASE(interrupts)
{
	static DEFINE_IRQ_WORK(work, on_irq_work);
	static DEFINE_TIMER(timer, on_timer);

	irq_work_queue(&work);
	wait_for_completion(&done);
	irq_work_sync(&work);
	seq_printf(out, "%s ", seen);
	mod_timer(&timer, jiffies + 1);
	wait_for_completion(&done);
	del_timer_sync(&timer);
	seq_printf(out, "%s\n", seen);
	return 0;
}

static long nest(long depth)
{
	return depth ? depth + witness_call(nest, depth - 1) : 0;
}

/* More entries at once than there are stacks in stock. */
CASE(nesting)
{
	seq_printf(out, "%ld\n", nest(OPAQUE(60)));
	return 0;
}

const struct specimen_case nomad_facilities[] = {
	LISTED(faults), LISTED(flips), LISTED(tracepoint), LISTED(per_cpu_data), LISTED(arguments),
	LISTED(copies), LISTED(interrupts), LISTED(nesting), { }
};
