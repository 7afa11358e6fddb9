// SPDX-License-Identifier: GPL-2.0
/*
 * What follows a failed check in an isolated module.
 *
 * The entry that led there returns an error at once, so that the kernel can finish and unlock, and
 * the process is killed. If no process is to blame, or a spinlock may be left taken, the module is
 * disabled: every later entry fails too.
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/blkdev.h>
#include <linux/jhash.h>

#include "isolate_marks.h"
#include "writers.h"

/* Written with interrupts off. It must outlast the frames that a violation gives up. */
static DEFINE_PER_CPU(char [256], causes);

static void log_once(struct elfsplit_isolated *isolated, int check, unsigned long ip,
		     const struct elfsplit_contract *contract, const char *cause)
{
	struct elfsplit_mark seen, mark = { .address = ip, .holder = isolated->shared, .kind = ELFSPLIT_AUDITED };
	const char *place = strrchr(cause, ' ');

	/* One call may break several clauses. The last word names the clause. */
	if (contract)
		mark.detail = (unsigned long)contract + jhash(place, strlen(place), 0);
	elfsplit_for_each_mark(seen, ip, ELFSPLIT_AUDITED) {
		if (seen.holder == mark.holder && seen.detail == mark.detail)
			return;
	}
	if (!in_nmi() && !elfsplit_add_mark(&mark))
		pr_notice("%s audit at %pS: %s\n", elfsplit_check_names[check], (void *)ip, cause);
}

static void disable(struct elfsplit_isolated *isolated)
{
	if (xchg(&isolated->is_disabled, true))
		return;
	/* Its exit function cannot run any more, so what it has registered must stay. */
	__module_get(isolated->module);
	pr_err("%s is disabled until the next boot\n", isolated->module->name);
}

/* The innermost call from outside, unless an interrupt lies between. */
static struct elfsplit_entry *failing_entry(void)
{
	struct elfsplit_entry *entry = elfsplit_thread()->entry;

	while (entry && entry->call.contract->subject == ELFSPLIT_OF_INSIDE)
		entry = entry->outer;
	return entry && !((entry->preempt_count ^ preempt_count()) & ELFSPLIT_INTERRUPT_MASK) ? entry : NULL;
}

/* I/O that waits in a plug among the frames that are given up. */
static void unplug(const struct elfsplit_entry *entry)
{
	unsigned long plug = (unsigned long)current->plug;

	if (in_task() && plug > current_stack_pointer && plug < (unsigned long)entry)
		blk_finish_plug(current->plug);
}

static void fail(struct elfsplit_entry *entry, int check, unsigned long ip, const char *cause)
{
	struct elfsplit_checkpoint *checkpoint = (void *)entry->call.passed;
	struct elfsplit_thread *thread = elfsplit_thread();

	static_assert(sizeof(*checkpoint) <= sizeof(entry->call.passed));
	*checkpoint = (struct elfsplit_checkpoint){
		.sp = (unsigned long)entry,
		.irq_flags = entry->irq_flags,
		.preempt_count = entry->preempt_count,
		.rcu_depth = entry->rcu_depth,
	};
	/* The principal that the entry had is the one that a change inside found. */
	for (; thread->entry != entry; thread->entry = thread->entry->outer)
		elfsplit_set_principal(thread->entry->outer_principal);
	thread->depth = entry->depth;
	entry->has_failed = true;
	if (in_task())
		__set_current_state(TASK_RUNNING);
	WRITE_ONCE(((const char **)entry)[-1], elfsplit_entry_back);
	elfsplit_stop(check, ip, cause, checkpoint);
}

/* Returns only in audit mode. Without a contract, ip or the running entry tell the module. */
void elfsplit_deny(int check, unsigned long ip, const struct elfsplit_contract *contract,
		   const char *format, ...)
{
	struct elfsplit_isolated *isolated = contract ? *contract->state : elfsplit_isolated_at(ip);
	bool is_atomic = preempt_count() || irqs_disabled();
	struct elfsplit_entry *entry = failing_entry();
	unsigned long flags;
	va_list arguments;
	char *cause;

	if (!isolated && entry)
		isolated = *entry->call.contract->state;
	/* After a tail call, and in an entry's own clauses, no address in the module is at hand. */
	if (isolated && !within_module(ip, isolated->module) && entry)
		ip = entry->call.contract->stub;
	if (isolated && !isolated->descriptor->audits && entry && !is_atomic)
		unplug(entry);

	local_irq_save(flags);
	cause = *this_cpu_ptr(&causes);
	va_start(arguments, format);
	vsnprintf(cause, sizeof(causes), format, arguments);
	va_end(arguments);

	if (isolated)
		atomic_long_inc(&isolated->violations);
	if (isolated && isolated->descriptor->audits) {
		log_once(isolated, check, ip, contract, cause);
		local_irq_restore(flags);
		return;
	}
	if (isolated && (is_atomic || (current->flags & PF_KTHREAD)))
		disable(isolated);
	if (entry && (!entry->call.contract->is_fatal || !in_task()))
		fail(entry, check, ip, cause);
	/* Exiting closes files, which may enter the module afresh. */
	memset(&elfsplit_thread()->principal, 0, ELFSPLIT_THREAD_FRAMES - ELFSPLIT_THREAD_PRINCIPAL);
	elfsplit_set_cpu_principal(0);
	elfsplit_stop(check, ip, cause, NULL);
}

#ifdef CONFIG_SPLIT_WRITER_SETS

/*
 * The kernel, at ip, was to call what a module answers for. No frame is given up, since the kernel's
 * may hold locks: the caller only leaves that call out, if this returns true.
 */
bool elfsplit_deny_kernel(struct elfsplit_isolated *isolated, unsigned long ip, const char *cause,
			  bool is_atomic)
{
	atomic_long_inc(&isolated->violations);
	if (isolated->descriptor->audits) {
		log_once(isolated, ELFSPLIT_CHECK_CALL, ip, NULL, cause);
		return false;
	}
	elfsplit_fail_call(ELFSPLIT_CHECK_CALL, ip, cause);
	if (is_atomic || (current->flags & PF_KTHREAD))
		disable(isolated);
	return true;
}

#endif
