// SPDX-License-Identifier: GPL-2.0
/*
 * Judges a target on MIPS32, when the cache that entry_mips.S reads does not have it. Any memory
 * can be executed there, so code is what the kernel knows as code.
 */

#include <linux/filter.h>
#include <linux/kallsyms.h>
#include <linux/mm.h>
#include <asm/break.h>
#include <asm/inst.h>

#include "fptr.h"

/* What the BPF compiler fills its pages with. */
#define BREAK_BUG (BRK_BUG << 6 | break_op)

static typeof(&kernel_text_address) is_text __ro_after_init;

/* Too large for a stack check's margin. Used with interrupts off. */
static DEFINE_PER_CPU(char [KSYM_SYMBOL_LEN], symbol_name);

static struct verdict judge_by_symbol(unsigned long target)
{
	struct verdict verdict;
	unsigned long flags;
	char *name;

	local_irq_save(flags);
	name = this_cpu_ptr(symbol_name);
	sprint_symbol(name, target);
	verdict = elfsplit_judge_symbol(name);
	local_irq_restore(flags);
	return verdict;
}

/* Classic BPF filters have no symbol. Their pages hold a size, filler, the code and more filler. */
static bool is_filter(unsigned long target)
{
	unsigned long header = target & PAGE_MASK, size = elfsplit_word_at(header);
	unsigned long address = header + offsetof(struct bpf_binary_header, image);

	if (!size || !PAGE_ALIGNED(size) || !is_vmalloc_addr((void *)header + size - 4) ||
	    elfsplit_word_at(header + size - 4) != BREAK_BUG)
		return false;
	while (address < target && elfsplit_word_at(address) == BREAK_BUG)
		address += 4;
	return address == target && elfsplit_word_at(target) != BREAK_BUG;
}

/* Reads only RAM, since a read of a device's registers can have effects. */
static struct verdict judge_unknown_memory(unsigned long target)
{
	struct page *page = is_vmalloc_addr((void *)target) ? vmalloc_to_page((void *)target) : NULL;

	if (page && pfn_valid(page_to_pfn(page)))
		return is_filter(target) ? GOOD_FOR_NOW : BAD("leads to data");
	return virt_addr_valid((void *)target) ? BAD("leads to data") : BAD("leads to unmapped memory");
}

static struct verdict judge(unsigned long target)
{
	struct verdict verdict;

	if (target < TASK_SIZE)
		return BAD_LOW(target);
	if (!is_text(target))
		return judge_unknown_memory(target);
	/* The CPU would take such an address for compressed code, or fault. */
	if (!IS_ALIGNED(target, 4))
		return BAD("leads into the middle of a function");
	if (elfsplit_judge_split(target, &verdict))
		return verdict;
	if (ELFSPLIT_BUILT_IN && elfsplit_copy_of((void *)target) != (void *)target)
		return GOOD_AND_SPLIT;
	return judge_by_symbol(target);
}

static unsigned long check(unsigned long target, const struct elfsplit_origin *origin)
{
	struct verdict verdict;

	rcu_read_lock();
	verdict = judge(target);
	if (verdict.lasts)
		elfsplit_remember_target(target, verdict.is_split ? 2 : 0);
	rcu_read_unlock();
	if (verdict.cause)
		elfsplit_violation_at(ELFSPLIT_CHECK_FPTR, origin, verdict.cause);
	return verdict.is_split ? ((unsigned long *)target)[-1] : target;
}

unsigned long elfsplit_check_call(unsigned long target, unsigned long ip, unsigned long sp,
				  unsigned long s8)
{
	return check(target, &(struct elfsplit_origin) { .ip = ip, .sp = sp, .s8 = s8, .has_frame = true });
}

/* The jump has pushed $ra below sp. */
unsigned long elfsplit_check_jump(unsigned long target, unsigned long ip, unsigned long sp,
				  unsigned long s8)
{
	unsigned long ra = ((unsigned long *)sp)[-2];

	return check(target, &(struct elfsplit_origin) { .ip = ip, .ra = ra, .sp = sp, .s8 = s8 });
}

int __init elfsplit_fptr_init(void)
{
	is_text = elfsplit_find_function("kernel_text_address");
	return is_text ? 0 : -ENOENT;
}
