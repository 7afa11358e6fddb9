// SPDX-License-Identifier: GPL-2.0
/* Keeps the running task's principal in per-CPU variables too, which a check reads in one step. */

#include "isolation.h"

DEFINE_PER_CPU(u64, elfsplit_principal);
DEFINE_PER_CPU(unsigned long, elfsplit_tag);

static void on_switch(void *data, bool preempt, struct task_struct *prev, struct task_struct *next,
		      unsigned int prev_state)
{
	const struct elfsplit_thread *thread = task_stack_page(next);

	elfsplit_set_cpu_principal(thread->principal);
}

/* Call before the first isolated module gets a principal. No task has one until then. */
int elfsplit_follow_principals(void)
{
	return elfsplit_hook(ELFSPLIT_SCHED_SWITCH, on_switch);
}

void elfsplit_leave_principals(void)
{
	elfsplit_unhook(ELFSPLIT_SCHED_SWITCH, on_switch);
}
