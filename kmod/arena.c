// SPDX-License-Identifier: GPL-2.0
/*
 * The address space for moved code and fresh stacks: the middle three quarters of vmalloc's.
 *
 * vmap() can neither choose its address nor free a page table. So the arena is reserved as one
 * area, and this file keeps its tables. Every address space shares those below the top level.
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/io.h>
#include <linux/mm.h>
#include <linux/random.h>
#include <linux/smp.h>
#include <linux/vmalloc.h>
#include <asm/tlbflush.h>

#include "elfsplit.h"
#include "moving.h"

#define LEVEL_BITS	9
/* What an entry covers in the tables that the kernel has made for all of vmalloc's space. */
#define SHARED_SHIFT	(PGDIR_SHIFT - LEVEL_BITS)
#define MAX_LEVELS	4

struct elfsplit_range elfsplit_arena __read_mostly;
unsigned long elfsplit_page_tables;

static struct vm_struct *area;
/* Tables that nothing leads to any more, and that a CPU may still have cached. */
static LIST_HEAD(dead_tables);
/* Empty tables for the next move, which saves clearing them. */
static LIST_HEAD(spare_tables);
static unsigned long spare_count;
/* A page for writing to what is read-only. Its tables stay. */
static unsigned long window;

/* The entries that lead to an address, from the shared table down. */
struct trail {
	u64 *entries[MAX_LEVELS];
	unsigned int length;
};

static u64 *table_in(u64 entry)
{
	return __va(entry & PTE_PFN_MASK);
}

static u64 top_entry(unsigned long address)
{
	u64 entry;

	preempt_disable();
	entry = native_pgd_val(*pgd_offset(current->active_mm, address));
	preempt_enable();
	return entry;
}

/* Each of our tables counts its entries in page->private. */
static unsigned long *users_of(u64 *entry)
{
	return &virt_to_page(entry)->private;
}

static struct page *empty_table(void)
{
	struct page *page = list_first_entry_or_null(&spare_tables, struct page, lru);

	if (!page)
		return alloc_page(GFP_KERNEL | __GFP_ZERO | __GFP_NOWARN);
	list_del(&page->lru);
	spare_count--;
	return page;
}

/* Returns the entry for the page, or NULL if a table on the way is missing and cannot be made. */
static u64 *walk(unsigned long address, struct trail *trail, bool creates)
{
	u64 *table = table_in(top_entry(address));
	unsigned int shift;

	trail->length = 0;
	for (shift = SHARED_SHIFT; ; shift -= LEVEL_BITS) {
		u64 *entry = &table[(address >> shift) % PTRS_PER_PTE];
		struct page *page;

		trail->entries[trail->length++] = entry;
		if (shift == PAGE_SHIFT)
			return entry;
		if (!*entry) {
			page = creates ? empty_table() : NULL;
			if (!page)
				return NULL;
			elfsplit_page_tables++;
			if (trail->length > 1)
				++*users_of(entry);
			WRITE_ONCE(*entry, page_to_phys(page) | _KERNPG_TABLE);
		}
		table = table_in(*entry);
	}
}

/* Unlinks the empty tables at the end of a trail. */
static void prune(const struct trail *trail)
{
	unsigned int level;

	for (level = trail->length - 1; level && !*users_of(trail->entries[level]); level--) {
		list_add(&virt_to_page(trail->entries[level])->lru, &dead_tables);
		WRITE_ONCE(*trail->entries[level - 1], 0);
		if (level > 1)
			--*users_of(trail->entries[level - 1]);
	}
}

/* How many of some pages have their entries in the table of the first. */
static unsigned long run_of(unsigned long start, unsigned long count)
{
	return min(count, PTRS_PER_PTE - pte_index(start));
}

/* Whether nothing is mapped there, nor in the page before and the page after. */
bool elfsplit_is_vacant(unsigned long start, unsigned long size)
{
	unsigned long count = size / PAGE_SIZE + 2, run;
	struct trail trail;

	for (start -= PAGE_SIZE; count; count -= run, start += run * PAGE_SIZE) {
		u64 *entry = walk(start, &trail, false);

		run = run_of(start, count);
		if (entry && memchr_inv(entry, 0, run * sizeof(*entry)))
			return false;
	}
	return true;
}

/* Anywhere in the arena, with a page to spare on either side. */
unsigned long elfsplit_random_address(unsigned long size, unsigned long align)
{
	unsigned long first = elfsplit_arena.start + align;
	unsigned long choices = (elfsplit_arena.end - first - size - PAGE_SIZE) / align;

	return first + get_random_u64() % choices * align;
}

/* Pages that are not mapped are passed over. They stay usable until elfsplit_flush(). */
void elfsplit_unmap(unsigned long start, unsigned long count)
{
	unsigned long run, i;
	struct trail trail;

	for (; count; count -= run, start += run * PAGE_SIZE) {
		u64 *entries = walk(start, &trail, false);
		unsigned long cleared = 0;

		run = run_of(start, count);
		for (i = 0; entries && i < run; i++) {
			cleared += !!entries[i];
			WRITE_ONCE(entries[i], 0);
		}
		if (entries)
			*users_of(entries) -= cleared;
		prune(&trail);
	}
}

/* The place is vacant, and has been flushed since anything was unmapped. On an error, unmap it. */
int elfsplit_map(unsigned long start, struct page **pages, unsigned long count, pgprot_t protection)
{
	const u64 flags = pgprot_val(protection) & __supported_pte_mask;
	unsigned long run, i;
	struct trail trail;

	elfsplit_forget_frames(start, start + count * PAGE_SIZE);
	for (; count; count -= run, pages += run, start += run * PAGE_SIZE) {
		u64 *entries = walk(start, &trail, true);

		if (!entries)
			return -ENOMEM;
		run = run_of(start, count);
		for (i = 0; i < run; i++)
			WRITE_ONCE(entries[i], page_to_phys(pages[i]) | flags);
		*users_of(entries) += run;
	}
	return 0;
}

/* Only a full flush reaches the tables that a CPU has cached for other address spaces. */
static void flush_this_cpu(void *unused)
{
	__flush_tlb_all();
}

/* Afterwards no CPU uses what was unmapped, and none is still where it had interrupts off. */
void elfsplit_flush(void)
{
	struct page *page, *next;

	on_each_cpu(flush_this_cpu, NULL, true);
	list_for_each_entry_safe(page, next, &dead_tables, lru) {
		list_move(&page->lru, &spare_tables);
		spare_count++;
		elfsplit_page_tables--;
	}
	/* A move needs no more than there are in use. */
	while (spare_count > elfsplit_page_tables)
		__free_page(empty_table());
}

static void set_window(u64 *entry, u64 value)
{
	WRITE_ONCE(*entry, value);
	asm volatile("invlpg (%0)" : : "r" (window) : "memory");
}

/* To a module's memory. An aligned word changes at once. */
void elfsplit_write_read_only(unsigned long address, const void *bytes, size_t size)
{
	struct trail trail;
	u64 *entry = walk(window, &trail, false);

	while (size) {
		size_t part = min_t(size_t, size, PAGE_SIZE - offset_in_page(address));
		struct page *page = vmalloc_to_page((void *)address);
		void *target = (void *)window + offset_in_page(address);
		unsigned long flags;

		local_irq_save(flags);
		set_window(entry, page_to_phys(page) | pgprot_val(PAGE_KERNEL));
		if (part == sizeof(u64))
			WRITE_ONCE(*(u64 *)target, *(const u64 *)bytes);
		else
			memcpy(target, bytes, part);
		set_window(entry, 0);
		local_irq_restore(flags);
		address += part;
		bytes += part;
		size -= part;
	}
}

static int open_window(void)
{
	struct trail trail;
	u64 *entry;

	/* Below every random address. */
	window = elfsplit_arena.start;
	entry = walk(window, &trail, true);
	if (!entry) {
		prune(&trail);
		return -ENOMEM;
	}
	++*users_of(entry);
	return 0;
}

int elfsplit_reserve_arena(void)
{
	const unsigned long eighth = (VMALLOC_END - VMALLOC_START) / 8, unit = 1UL << SHARED_SHIFT;
	unsigned long start = ALIGN(VMALLOC_START + eighth, unit);
	unsigned long end = ALIGN_DOWN(VMALLOC_END - eighth, unit), address;
	struct trail trail;
	int err;

	if (IS_ENABLED(CONFIG_KASAN)) {
		pr_warn("KASAN needs a shadow of the arena, so that has 1 GiB, and addresses only 18 bits of entropy\n");
		end = start + unit;
	}
	/* An area for a device's memory is one that nothing in the kernel reads. */
	area = elfsplit_get_vm_area(end - start, VM_IOREMAP, start, end + PAGE_SIZE);
	if (!area) {
		pr_err("cannot reserve the middle of vmalloc's address space\n");
		return -ENOMEM;
	}
	for (address = start; address < end; address += unit) {
		if (!top_entry(address) || (walk(address, &trail, false), *trail.entries[0])) {
			pr_err("the page tables of vmalloc's address space are not as expected\n");
			free_vm_area(area);
			return -EOPNOTSUPP;
		}
	}
	elfsplit_arena = (struct elfsplit_range) { start, end };
	err = open_window();
	if (err)
		elfsplit_release_arena();
	return err;
}

/* Nothing is mapped any more. */
void elfsplit_release_arena(void)
{
	struct trail trail;
	u64 *entry = walk(window, &trail, false);

	if (entry) {
		--*users_of(entry);
		prune(&trail);
	}
	elfsplit_flush();
	elfsplit_arena = (struct elfsplit_range) { };
	free_vm_area(area);
}
