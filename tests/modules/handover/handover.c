// SPDX-License-Identifier: GPL-2.0
/* Bugs that only the core kernel's own checks can stop: it is the kernel that makes the call. */

#include <linux/bsearch.h>
#include <linux/interrupt.h>

#include "specimen.h"

/* Past the landing pad and the tracing call, or on MIPS into the gate: harmless to run. */
#ifdef CONFIG_MIPS
#define SKIPPED 8
#else
#include <asm/ibt.h>
#include <asm/text-patching.h>
#define SKIPPED (ENDBR_INSN_SIZE + CALL_INSN_SIZE)
#endif
#define INSIDE(function) RELOC_HIDE(&function, SKIPPED)

static bool has_run;

static int compare(const void *key, const void *element)
{
	has_run = true;
	return 0;
}

static void work(struct tasklet_struct *tasklet)
{
	has_run = true;
}

/* Its author forgot the end of the recursion. */
static int compare_deeply(const void *key, const void *element)
{
	return !bsearch(key, element, 1, 1, compare_deeply);
}

static int search(struct seq_file *out, cmp_func_t function)
{
	has_run = false;
	bsearch(out, out, 1, 1, function);
	seq_puts(out, has_run ? "called\n" : "not called\n");
	return 0;
}

CASE(good_callback) { return search(out, compare); }
CASE(bad_callback) { return search(out, INSIDE(compare)); }
CASE(recursion) { return search(out, compare_deeply); }

CASE(bad_tasklet)
{
	static struct tasklet_struct tasklet;

	has_run = false;
	tasklet_setup(&tasklet, INSIDE(work));
	local_bh_disable();
	tasklet_schedule(&tasklet);
	local_bh_enable();
	seq_puts(out, has_run ? "called\n" : "not called\n");
	return 0;
}

static const struct specimen_case cases[] = {
	LISTED(good_callback), LISTED(bad_callback), LISTED(recursion), LISTED(bad_tasklet),
};

static int __init handover_init(void)
{
	return add_cases(cases, ARRAY_SIZE(cases));
}
module_init(handover_init);

MODULE_DESCRIPTION("Hands bad callbacks to the core kernel, for elfsplit's tests");
MODULE_LICENSE("GPL");
