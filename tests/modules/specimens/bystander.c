// SPDX-License-Identifier: GPL-2.0
/* A module that stays unsplit, and calls and is called by split ones. */

#include <linux/spinlock.h>

#include "specimen.h"

/* A register that a function must keep. */
#ifdef CONFIG_MIPS
#define KEPT(on_x86, on_mips) asm(on_mips)
#else
#define KEPT(on_x86, on_mips) asm(on_x86)
#endif

static DEFINE_SPINLOCK(lock);

long bystander_double(long value)
{
	return 2 * value;
}
EXPORT_SYMBOL(bystander_double);

/* Returns the function's result, or -1 if the call has changed a register that it must keep. */
long bystander_call_locked(long (*function)(long), long argument)
{
	register long first KEPT("rbx", "s0") = 11, second KEPT("r12", "s4") = 12, third KEPT("r15", "s7") = 13;
	unsigned long flags;
	long result;

	spin_lock_irqsave(&lock, flags);
	asm volatile("" : "+r"(first), "+r"(second), "+r"(third));
	result = function(argument);
	asm volatile("" : "+r"(first), "+r"(second), "+r"(third));
	if (first != 11 || second != 12 || third != 13 || !irqs_disabled())
		result = -1;
	spin_unlock_irqrestore(&lock, flags);
	return result;
}
EXPORT_SYMBOL(bystander_call_locked);

static noinline long call_from_below(long (*function)(long), long argument)
{
	char frame[1800];

	barrier_data(frame);
	return function(argument);
}

/* Returns the result of the second function, which is called from far down the stack. */
long bystander_call_twice(long (*first)(long), long (*second)(long), long argument)
{
	long result;

	spin_lock_bh(&lock);
	first(argument);
	result = call_from_below(second, argument);
	spin_unlock_bh(&lock);
	return result;
}
EXPORT_SYMBOL(bystander_call_twice);

MODULE_DESCRIPTION("Stays unsplit in elfsplit's tests");
MODULE_LICENSE("GPL");
