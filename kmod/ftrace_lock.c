// SPDX-License-Identifier: GPL-2.0
/*
 * A kprobe at a function's entry is served by ftrace, so kernel.ftrace_enabled=0 would end a
 * binding in silence. The kernel refuses that sysctl while a permanent tracer is registered.
 */

#include <linux/ftrace.h>

#include "elfsplit.h"

#ifdef CONFIG_KPROBES_ON_FTRACE

static void notrace ignore(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			   struct ftrace_regs *regs)
{
}

/* Both are guarded by elfsplit_mutex. */
static struct ftrace_ops tracer;
static unsigned int users;

int elfsplit_keep_ftrace_on(void)
{
	int err = 0;

	if (!users) {
		tracer = (struct ftrace_ops) { .func = ignore, .flags = FTRACE_OPS_FL_PERMANENT };
		/* A tracer without a filter would slow down every function. */
		err = ftrace_set_filter_ip(&tracer, (unsigned long)elfsplit_let_ftrace_go, 0, 1) ?:
		      register_ftrace_function(&tracer);
		if (err)
			ftrace_free_filter(&tracer);
	}
	users += !err;
	return err;
}

void elfsplit_let_ftrace_go(void)
{
	if (--users)
		return;
	unregister_ftrace_function(&tracer);
	ftrace_free_filter(&tracer);
}

#else

int elfsplit_keep_ftrace_on(void)
{
	return 0;
}

void elfsplit_let_ftrace_go(void)
{
}

#endif
