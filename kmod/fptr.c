// SPDX-License-Identifier: GPL-2.0
/*
 * Judges the target of an indirect branch in hardened code, when the cache that entry.S reads does
 * not have it. Only the entry of a function is good.
 */

#include <linux/bsearch.h>
#include <linux/jump_label.h>
#include <linux/kallsyms.h>
#include <linux/uaccess.h>
#include <asm/desc.h>
#include <asm/text-patching.h>

#include "elfsplit.h"
#include "moving.h"

/* The longest way from an entry to its gate: endbr64 and the call of __fentry__. */
#define MAX_PREAMBLE 9

/* Any CPU writes whole words here without a lock: each is a good target or matches nothing. */
unsigned long elfsplit_good_targets[ELFSPLIT_TARGET_SETS][2] __aligned(16);

DECLARE_STATIC_KEY_FALSE(__elfsplit_bound);

struct verdict {
	/* What is wrong with the target, or NULL. */
	const char *cause;
	/* Whether it stays good until a module comes or goes. */
	bool lasts;
};

#define GOOD		((struct verdict) { .lasts = true })
#define GOOD_FOR_NOW	((struct verdict) { })
#define BAD(text)	((struct verdict) { .cause = (text) })

void elfsplit_forget_targets(void)
{
	unsigned int set;

	for (set = 0; set < ELFSPLIT_TARGET_SETS; set++) {
		/* A value that belongs in another set. Zero would let a null pointer pass. */
		unsigned long nothing = set ? 0 : ELFSPLIT_TARGET_MASK;

		WRITE_ONCE(elfsplit_good_targets[set][0], nothing);
		WRITE_ONCE(elfsplit_good_targets[set][1], nothing);
	}
}

static void remember(unsigned long target)
{
	unsigned long *set = elfsplit_good_targets[(target & ELFSPLIT_TARGET_MASK) / 16];

	WRITE_ONCE(set[1], READ_ONCE(set[0]));
	WRITE_ONCE(set[0], target);
}

static unsigned long word_at(unsigned long address)
{
	unsigned long word;

	return get_kernel_nofault(word, (unsigned long *)address) ? 0 : word;
}

/* The hardened copy of the function at target, by its alternate address and its label, or 0. */
static unsigned long hardened_copy(const struct elfsplit_module *split, unsigned long target)
{
	static const unsigned int paddings[] = { ELFSPLIT_FUNCTION_PADDING, 0 };
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(paddings); i++) {
		unsigned long copy = word_at(target - paddings[i] - 8);
		const struct elfsplit_descriptor *descriptor = elfsplit_descriptor_of(split, copy);

		if (descriptor && word_at(copy - paddings[i] - 16) == ~descriptor->inverted_label)
			return copy;
	}
	return 0;
}

static int compare_with_gate(const void *entry_address, const void *element)
{
	unsigned long key = (unsigned long)jump_entry_key(element);
	unsigned long code = jump_entry_code(element);
	unsigned long entry = (unsigned long)entry_address;

	/* The loader has sorted the jump labels by key, then by address. */
	if (key != (unsigned long)&__elfsplit_bound)
		return (unsigned long)&__elfsplit_bound < key ? -1 : 1;
	return code < entry ? 1 : code > entry + MAX_PREAMBLE ? -1 : 0;
}

static bool has_gate(const struct module *module, unsigned long entry)
{
	return bsearch((void *)entry, module->jump_entries, module->num_jump_entries,
		       sizeof(struct jump_entry), compare_with_gate);
}

/* KVM calls the host's own stubs for interrupts that arrive in a guest. Those share one symbol. */
static bool is_interrupt_entry(unsigned long target)
{
	struct desc_ptr table;
	unsigned long offset;
	gate_desc gate;

	store_idt(&table);
	for (offset = 0; offset + sizeof(gate) - 1 <= table.size; offset += sizeof(gate)) {
		if (!copy_from_kernel_nofault(&gate, (void *)table.address + offset, sizeof(gate)) &&
		    gate.bits.p && gate_offset(&gate) == target)
			return true;
	}
	return false;
}

/* Unsplit code has no labels, but kallsyms knows where its functions start. */
static noinline struct verdict judge_by_symbol(unsigned long target, bool is_writable)
{
	char name[KSYM_SYMBOL_LEN];

	sprint_symbol(name, target);
	if (!strchr(name, '+')) {
		/* Classic BPF filters and hypercall pages have no symbol. Freed BPF is all int3. */
		if (is_writable || (u8)word_at(target) == INT3_INSN_OPCODE)
			return BAD("the pointer leads to no function");
		return GOOD_FOR_NOW;
	}
	if (!strstr(name, "+0x0/") || str_has_prefix(name, "__pfx_") || strstr(name, ".cold"))
		return is_interrupt_entry(target) ? GOOD :
		       BAD("the pointer leads into the middle of a function");
	/* These come and go without notice. */
	return strstr(name, " [bpf]") || strstr(name, " [__builtin__") ? GOOD_FOR_NOW : GOOD;
}

static struct verdict judge(unsigned long target)
{
	const struct elfsplit_module *split;
	unsigned long copy;
	unsigned int level;
	pte_t *entry;

	if ((long)target >= 0)
		return BAD(target < PAGE_SIZE ? "the pointer is null" : "the pointer leads to user memory");
	entry = __is_canonical_address(target, boot_cpu_data.x86_virt_bits) ? lookup_address(target, &level) : NULL;
	if (!entry || !(pte_flags(*entry) & _PAGE_PRESENT))
		return BAD("the pointer leads to unmapped memory");
	if (!pte_exec(*entry))
		return BAD("the pointer leads to data");
	if (elfsplit_in_arena(target))
		return BAD("the pointer leads past the wrappers of moved code");

	split = elfsplit_module_at(target);
	copy = split ? hardened_copy(split, target) : 0;
	if (!copy)
		return judge_by_symbol(target, pte_flags(*entry) & _PAGE_RW);
	/* Without a gate the call would go on in base code. No honest pointer leads there. */
	if (copy != target && !has_gate(split->module, target))
		return BAD("the pointer leads to a function whose address is never taken");
	return GOOD;
}

/* Returns only if the branch at ip may go to target. */
void elfsplit_check_target(unsigned long target, unsigned long ip)
{
	struct verdict verdict;

	rcu_read_lock();
	verdict = judge(target);
	if (verdict.lasts)
		remember(target);
	rcu_read_unlock();
	if (verdict.cause)
		elfsplit_violation(ELFSPLIT_CHECK_FPTR, ip, verdict.cause);
}
