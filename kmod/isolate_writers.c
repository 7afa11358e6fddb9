// SPDX-License-Identifier: GPL-2.0
/*
 * Writer sets: judges a word that the kernel loads in order to call it.
 *
 * Each isolated module that may write the word answers for its value, unless the kernel has put
 * that there. This takes no lock, and runs in any context. Preemption is off meanwhile, which keeps
 * the records and the modules that it finds.
 */

#include <linux/kallsyms.h>
#include <linux/rculist.h>

#include "isolate_lines.h"
#include "isolate_marks.h"
#include "writers.h"

/* The pairs of word and value that the kernel has stored. isolate_words.S sets bits atomically, for good. */
DECLARE_BITMAP(elfsplit_notes, 1 << ELFSPLIT_NOTE_BITS);

static DEFINE_PER_CPU(unsigned long, checked_words);

/* What the kernel calls in place of a pointer that is refused. To most callers 0 means "nothing to do". */
static long elfsplit_refused(void)
{
	return 0;
}

static bool is_noted(unsigned long word, unsigned long value)
{
	return test_bit((word ^ value << 32) * ELFSPLIT_NOTE_FACTOR >> (64 - ELFSPLIT_NOTE_BITS), elfsplit_notes);
}

/* Whether any principal of any module has a record for the page of a word. */
static bool has_record(unsigned long word)
{
	const struct elfsplit_rights *rights;

	elfsplit_for_each_record(rights, word & PAGE_MASK)
		return true;
	return false;
}

/* A range that holds a part of a pointer holds one of its ends. */
static bool may_write(const struct elfsplit_isolated *isolated, unsigned long word)
{
	u64 global = isolated->shared | ELFSPLIT_GLOBAL;

	return elfsplit_has_range(global, word, 1, true) || elfsplit_has_range(global, word + 7, 1, true);
}

/* Only a guarded word has a type. */
static bool fits(unsigned long word, u32 type)
{
	struct elfsplit_mark mark;
	bool is_guarded = false;

	elfsplit_for_each_mark(mark, word, ELFSPLIT_SLOT) {
		if (type && mark.detail == type)
			return true;
		is_guarded = true;
	}
	return !is_guarded;
}

/* What is wrong with a value if the module has stored it, or NULL. */
static const char *fault_of(const struct elfsplit_isolated *isolated, unsigned long word, unsigned long value)
{
	const char *fault = "it may not call";
	struct elfsplit_mark mark;

	elfsplit_for_each_mark(mark, value, ELFSPLIT_CALL) {
		const struct elfsplit_contract *contract = (void *)mark.detail;

		if (elfsplit_shared_of(mark.holder) != isolated->shared)
			continue;
		if (!contract || contract->is_unannotated)
			fault = "has no annotation";
		else if (!fits(word, contract->type))
			fault = "has another annotation";
		else
			return NULL;
	}
	return fault;
}

static bool starts_symbol(unsigned long address)
{
	unsigned long size, offset;

	return kallsyms_lookup_size_offset(address, &size, &offset) && !offset;
}

/* Whether code that is not isolated may have stored a value. */
static bool is_kernels_own(unsigned long word, unsigned long value)
{
	const struct elfsplit_isolated *isolated;
	struct module *module;

	/* A module's own stores to a guarded word are checked as they happen. */
	if (is_kernel_text(value))
		return (is_noted(word, value) || elfsplit_touches_slot(word, 8)) &&
		       (elfsplit_copy_of((void *)value) != (void *)value || starts_symbol(value));

	/* Modules that are not isolated leave no notes. */
	module = __module_text_address(value);
	list_for_each_entry_lockless(isolated, &elfsplit_isolated_modules, link) {
		if (isolated->module == module)
			return false;
	}
	return module && starts_symbol(value);
}

/* Apart, so that a check which passes takes little stack. */
static noinline bool refuses(struct elfsplit_isolated *isolated, unsigned long value, const char *fault,
			     unsigned long ip, bool is_atomic)
{
	char cause[256];

	snprintf(cause, sizeof(cause), "%s may write this function pointer, and it holds %ps, which %s",
		 isolated->module->name, (void *)value, fault);
	return elfsplit_deny_kernel(isolated, ip, cause, is_atomic);
}

/* Returns what the code at ip is to get for the word. */
unsigned long elfsplit_check_word(const unsigned long *pointer, unsigned long ip)
{
	unsigned long word = (unsigned long)pointer, value = READ_ONCE(*pointer);
	bool is_atomic = preempt_count() || irqs_disabled();
	struct elfsplit_isolated *isolated;
	const char *fault;

	preempt_disable_notrace();
	/* The kernel tests for NULL after the load, where it allows that. */
	if (!value || !has_record(word))
		goto out;
	list_for_each_entry_lockless(isolated, &elfsplit_isolated_modules, link) {
		if (!may_write(isolated, word))
			continue;
		__this_cpu_inc(checked_words);
		fault = fault_of(isolated, word, value);
		if (fault && !is_kernels_own(word, value) && refuses(isolated, value, fault, ip, is_atomic)) {
			value = (unsigned long)elfsplit_refused;
			break;
		}
	}
out:
	preempt_enable_notrace();
	return value;
}

unsigned long elfsplit_count_checked_words(void)
{
	unsigned long count = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		count += per_cpu(checked_words, cpu);
	return count;
}

unsigned int elfsplit_count_notes(void)
{
	return bitmap_weight(elfsplit_notes, 1 << ELFSPLIT_NOTE_BITS);
}
