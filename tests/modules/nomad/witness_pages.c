// SPDX-License-Identifier: GPL-2.0
/* Tells what the page tables say, in the files of /proc/witness. */

#include <linux/kprobes.h>
#include <linux/mm.h>
#include <linux/uaccess.h>

#include "witness.h"

/* What most of the files are about. */
static unsigned long address;
module_param(address, ulong, 0644);

/* Callers keep interrupts off, so that no table is freed under them. */
static pteval_t entry_of(unsigned long at)
{
	unsigned int level;
	pte_t *entry = lookup_address(at, &level);

	return entry && pte_flags(*entry) & _PAGE_PRESENT ? pte_val(*entry) : 0;
}

static bool is_executable(pteval_t entry)
{
	return entry && !(entry & _PAGE_NX);
}

static pteval_t chosen_entry(void)
{
	pteval_t entry;

	local_irq_disable();
	entry = entry_of(address);
	local_irq_enable();
	return entry;
}

static int show_access(struct seq_file *out, pteval_t entry)
{
	if (entry)
		seq_printf(out, "r%c%c\n", entry & _PAGE_RW ? 'w' : '-', is_executable(entry) ? 'x' : '-');
	else
		seq_puts(out, "unmapped\n");
	return 0;
}

CASE(access)
{
	return show_access(out, chosen_entry());
}

/* That of the same page in the map of all memory. */
CASE(direct_access)
{
	return show_access(out, entry_of((unsigned long)__va(chosen_entry() & PTE_PFN_MASK)));
}

CASE(frame)
{
	seq_printf(out, "%lx\n", chosen_entry() & PTE_PFN_MASK);
	return 0;
}

/* The first of the executable pages around it. */
CASE(code_start)
{
	unsigned long start = address & PAGE_MASK;

	local_irq_disable();
	while (is_executable(entry_of(start - PAGE_SIZE)))
		start -= PAGE_SIZE;
	local_irq_enable();
	seq_printf(out, "0x%lx\n", start);
	return 0;
}

CASE(word)
{
	unsigned long value;
	int err = get_kernel_nofault(value, (unsigned long *)address);

	if (!err)
		seq_printf(out, "0x%016lx\n", value);
	return err;
}

/* Calls it, as the holder of a dangling pointer would. */
CASE(call)
{
	seq_printf(out, "%ld\n", ((long (*)(long))address)(21));
	return 0;
}

CASE(probe)
{
	struct kprobe probe = { .addr = (void *)address };
	int err = register_kprobe(&probe);

	if (!err)
		unregister_kprobe(&probe);
	seq_printf(out, "%d\n", err);
	return 0;
}

struct census {
	unsigned long start, end;
	unsigned long tables, pages, executable, writable_and_executable;
};

static void count_table(struct census *census, const u64 *table, unsigned long base, unsigned int shift)
{
	unsigned long i;

	for (i = 0; i < PTRS_PER_PTE; i++) {
		unsigned long first = base + (i << shift), last = first + (1UL << shift) - 1;

		if (!(table[i] & _PAGE_PRESENT) || last < census->start || first >= census->end)
			continue;
		if (shift > PAGE_SHIFT && !(table[i] & _PAGE_PSE)) {
			/* The kernel makes those below the top level at boot. */
			census->tables += shift < PGDIR_SHIFT;
			count_table(census, __va(table[i] & PTE_PFN_MASK), first, shift - 9);
			continue;
		}
		census->pages++;
		census->executable += is_executable(table[i]);
		census->writable_and_executable += is_executable(table[i]) && table[i] & _PAGE_RW;
	}
}

static struct census count(unsigned long start, unsigned long end)
{
	struct census census = { start, end };

	local_irq_disable();
	count_table(&census, (u64 *)current->active_mm->pgd, -1UL << (PGDIR_SHIFT + 9), PGDIR_SHIFT);
	local_irq_enable();
	return census;
}

/* Of the middle of vmalloc's space, which the kernel has no use for in a small guest. */
CASE(census)
{
	const unsigned long margin = (VMALLOC_END - VMALLOC_START) / 16;
	struct census far = count(VMALLOC_START + margin, VMALLOC_END - margin);
	struct census near = count(MODULES_VADDR, MODULES_END);

	seq_printf(out, "tables: %lu\npages: %lu\n", far.tables, far.pages);
	seq_printf(out, "executable: %lu\n", far.executable);
	seq_printf(out, "writable and executable: %lu\n",
		   far.writable_and_executable + near.writable_and_executable);
	seq_printf(out, "levels: %d\n", pgtable_l5_enabled() ? 5 : 4);
	return 0;
}

static const struct specimen_case cases[] = {
	LISTED(access), LISTED(direct_access), LISTED(frame), LISTED(code_start), LISTED(word),
	LISTED(call), LISTED(probe), LISTED(census),
};

static int __init witness_init(void)
{
	return add_cases(cases, ARRAY_SIZE(cases));
}
module_init(witness_init);

MODULE_DESCRIPTION("Watches converted code in elfsplit's tests");
MODULE_LICENSE("GPL");
