// SPDX-License-Identifier: GPL-2.0
/* Tells where its code and its stack are, and stays inside for as long as a test wants. */

#include <linux/delay.h>
#include <linux/kthread.h>

#include "witness.h"

static bool fails;
module_param(fails, bool, 0);

/* Away from the others: an address just past its end would keep it from moving. */
static unsigned long visits __read_mostly;

CASE(code)
{
	seq_printf(out, "0x%lx\n", witness_address());
	return 0;
}

CASE(stack)
{
	seq_printf(out, "%s 0x%lx\n", witness_stack_kind(), witness_stack());
	return 0;
}

CASE(visit)
{
	seq_printf(out, "%lu\n", ++visits);
	return 0;
}

static noinline long address_of_code(long unused)
{
	return OPAQUE(witness_address());
}

static long address_of_stack(long unused)
{
	return OPAQUE(witness_stack());
}

/* Prints the next addresses that differ from the one before. A page holds the text. */
CASE(code_samples)
{
	unsigned long last = witness_call(address_of_code, 0), next;
	int count = 0;

	while (count < 200 && !signal_pending(current)) {
		usleep_range(500, 1000);
		next = witness_call(address_of_code, 0);
		if (next != last) {
			seq_printf(out, "%lx\n", next);
			count++;
		}
		last = next;
	}
	return 0;
}

/* The stack that an entry gets, from inside another. */
CASE(nested_stack)
{
	unsigned long inner = witness_call(address_of_stack, 0);

	seq_puts(out, witness_stack() - inner < THREAD_SIZE ? "same\n" : "other\n");
	return 0;
}

static noinline long doubled(long value)
{
	return 2 * value;
}

static noinline bool sleeps_in_place(void)
{
	unsigned long before = address_of_code(0);

	witness_wait();
	return address_of_code(0) == before;
}

CASE(sleeper)
{
	long mark = OPAQUE(current->pid);
	bool has_stayed;

	barrier_data(&mark);
	has_stayed = sleeps_in_place();
	barrier_data(&mark);
	seq_printf(out, "%d %d %ld\n", has_stayed, mark == current->pid, witness_call(doubled, 21));
	return 0;
}

static noinline void log_caller(void)
{
	pr_info("nomad: called by %pS, %ps, %pB\n", (void *)_RET_IP_, (void *)_RET_IP_, (void *)_RET_IP_);
}

CASE(message)
{
	log_caller();
	dump_stack();
	return 0;
}

static int resident(void *unused)
{
	witness_wait();
	module_put_and_kthread_exit(0);
}

static int straggler(void *unused)
{
	return OPAQUE(witness_exit_later(THIS_MODULE));
}

static int start(int (*function)(void *))
{
	__module_get(THIS_MODULE);
	return PTR_ERR_OR_ZERO(kthread_run(function, NULL, "nomad"));
}

CASE(start_resident) { return start(resident); }
CASE(start_straggler) { return start(straggler); }

static const struct specimen_case cases[] = {
	LISTED(code), LISTED(stack), LISTED(visit), LISTED(code_samples), LISTED(nested_stack),
	LISTED(sleeper), LISTED(message), LISTED(start_resident), LISTED(start_straggler), { }
};

static noinline void greet(const char *occasion)
{
	pr_info("nomad: %s %s\n", occasion, witness_where());
}

static int __init nomad_init(void)
{
	greet("init calls");
	if (fails)
		return -EDOM;
	return witness_offer(cases) ?: witness_offer(nomad_bugs) ?: witness_offer(nomad_facilities);
}
module_init(nomad_init);

static void __exit nomad_exit(void)
{
	greet("exit calls");
}
module_exit(nomad_exit);

MODULE_DESCRIPTION("Is moved in elfsplit's tests");
MODULE_LICENSE("GPL");
