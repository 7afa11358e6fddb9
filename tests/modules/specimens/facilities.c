// SPDX-License-Identifier: GPL-2.0
/* Uses each kernel facility that depends on a table, and says in which copy it took effect. */

#include <linux/jump_label.h>
#include <linux/stacktrace.h>
#include <linux/static_call.h>
#include <linux/uaccess.h>
#ifdef CONFIG_X86
#include <asm/cpufeature.h>
#endif

#include "specimen.h"

CASE(warning)
{
	bool warned = WARN(READ_ONCE(out->op), "facilities: this warning is on purpose\n");

	seq_printf(out, "%s went on: %d\n", THIS_COPY, warned);
	return 0;
}

/* The faulting instruction is in this module, unlike that of copy_from_user(). */
static noinline int read_user(const int __user *from, int *to)
{
	if (!user_access_begin(from, sizeof(*from)))
		return -EINVAL;
	unsafe_get_user(*to, from, fault);
	user_access_end();
	return 0;
fault:
	user_access_end();
	return -EFAULT;
}

CASE(user_copy)
{
	const int __user *unmapped = (const int __user *)PAGE_SIZE;
	int value;

	seq_printf(out, "%s %d %d %lu\n", THIS_COPY,
		   read_user((const int __user *)current->mm->start_code, &value),
		   read_user(unmapped, &value), copy_from_user(&value, unmapped, sizeof(value)));
	return 0;
}

static noinline void trace_inner(struct seq_file *out)
{
	unsigned long frames[32];
	unsigned int count = stack_trace_save(frames, ARRAY_SIZE(frames), 0), i;

	for (i = 0; i < count; i++)
		seq_printf(out, "%ps\n", (void *)frames[i]);
}

CASE(stack_trace)
{
	trace_inner(out);
	seq_puts(out, "end\n");
	return 0;
}

static DEFINE_STATIC_KEY_FALSE(key);

static noinline const char *behind_key(void)
{
	return static_branch_unlikely(&key) ? THIS_COPY : "off";
}

CASE(jump_label)
{
	const char *before = behind_key(), *during;

	static_branch_enable(&key);
	during = behind_key();
	static_branch_disable(&key);
	seq_printf(out, "%s %s %s\n", before, during, behind_key());
	return 0;
}

static const char *first_target(void)
{
	return "first";
}

static const char *second_target(void)
{
	return THIS_COPY;
}

DEFINE_STATIC_CALL(facilities_call, first_target);

CASE(static_call_site)
{
	const char *before = static_call(facilities_call)();

	static_call_update(facilities_call, second_target);
	seq_printf(out, "%s %s\n", before, static_call(facilities_call)());
	static_call_update(facilities_call, first_target);
	return 0;
}

#ifdef CONFIG_X86
CASE(alternatives)
{
	bool agree = static_cpu_has(X86_FEATURE_POPCNT) == boot_cpu_has(X86_FEATURE_POPCNT) &&
		     static_cpu_has(X86_FEATURE_XENPV) == boot_cpu_has(X86_FEATURE_XENPV);
	unsigned long flags;
	bool was_off;

	local_irq_save(flags);
	was_off = irqs_disabled();
	local_irq_restore(flags);
	seq_printf(out, "%s %d %d %d\n", THIS_COPY, agree, was_off, irqs_disabled());
	return 0;
}
#endif

static const struct specimen_case cases[] = {
	LISTED(warning), LISTED(user_copy), LISTED(stack_trace), LISTED(jump_label),
	LISTED(static_call_site),
#ifdef CONFIG_X86
	LISTED(alternatives),
#endif
};

static int __init facilities_init(void)
{
	return add_cases(cases, ARRAY_SIZE(cases));
}
module_init(facilities_init);

static void __exit facilities_exit(void)
{
	remove_proc_subtree(KBUILD_MODNAME, NULL);
}
module_exit(facilities_exit);

MODULE_DESCRIPTION("Uses the kernel's tables for elfsplit's tests");
MODULE_LICENSE("GPL");
