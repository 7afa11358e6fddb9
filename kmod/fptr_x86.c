// SPDX-License-Identifier: GPL-2.0
/* Judges a target on x86-64, when the cache that entry.S reads does not have it. */

#include <linux/kallsyms.h>
#include <asm/desc.h>
#include <asm/text-patching.h>

#include "fptr.h"
#include "moving.h"
#include "views.h"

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

static noinline struct verdict judge_by_symbol(unsigned long target, bool is_writable)
{
	char name[KSYM_SYMBOL_LEN];
	struct verdict verdict;

	sprint_symbol(name, target);
	if (!strchr(name, '+')) {
		/* Classic BPF filters and hypercall pages have no symbol. Freed BPF is all int3. */
		if (is_writable || (u8)elfsplit_word_at(target) == INT3_INSN_OPCODE)
			return BAD("leads to no function");
		return GOOD_FOR_NOW;
	}
	verdict = elfsplit_judge_symbol(name);
	return verdict.cause && is_interrupt_entry(target) ? GOOD : verdict;
}

static struct verdict judge(unsigned long target)
{
	struct verdict verdict;
	unsigned int level;
	pte_t *entry;

	if ((long)target >= 0)
		return BAD_LOW(target);
	entry = __is_canonical_address(target, boot_cpu_data.x86_virt_bits) ? lookup_address(target, &level) : NULL;
	if (!entry || !(pte_flags(*entry) & _PAGE_PRESENT))
		return BAD("leads to unmapped memory");
	if (!pte_exec(*entry))
		return BAD("leads to data");
	if (elfsplit_in_arena(target))
		return BAD("leads past the wrappers of moved code");
	if (elfsplit_judge_split(target, &verdict))
		return verdict;
	return judge_by_symbol(target, pte_flags(*entry) & _PAGE_RW);
}

/* Returns only if the branch at ip may go to target. */
void elfsplit_check_target(unsigned long target, unsigned long ip)
{
	struct verdict verdict;
	unsigned long cr3;

	rcu_read_lock();
	/* A view masks labels and alternate addresses, since they never run. */
	preempt_disable();
	cr3 = elfsplit_leave_view();
	verdict = judge(target);
	elfsplit_return_to_view(cr3);
	preempt_enable();
	if (verdict.lasts)
		elfsplit_remember_target(target, 0);
	rcu_read_unlock();
	if (verdict.cause)
		elfsplit_violation(ELFSPLIT_CHECK_FPTR, ip, verdict.cause);
}
