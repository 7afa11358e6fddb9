// SPDX-License-Identifier: GPL-2.0
/* A view's page tables: copies of the kernel's last ones, in which masked text leads elsewhere. */

#include <linux/rculist.h>

#include "views.h"

#define FIRST_PUD	(PTRS_PER_PUD - ELFSPLIT_VIEW_PMDS)
/* In an entry that is the view's own, and follows none of the kernel's. */
#define OWN_BIT		_PAGE_SOFTW1

/* The kernel never replaces these. */
static void *kernel_p4d;
static pud_t *kernel_pud;
static pmd_t *kernel_pmds[ELFSPLIT_VIEW_PMDS];

static unsigned int table_of(unsigned long address)
{
	return (address - __START_KERNEL_map) >> PMD_SHIFT;
}

static pmd_t *pmd_in(pmd_t *const *pmds, unsigned int table)
{
	return &pmds[table / PTRS_PER_PMD][table % PTRS_PER_PMD];
}

void elfsplit_find_kernel_tables(void)
{
	pgd_t *top = ((struct mm_struct *)elfsplit_symbols[ELFSPLIT_INIT_MM])->pgd;
	p4d_t *p4d = p4d_offset(elfsplit_last_entry(top), __START_KERNEL_map);
	unsigned int i;

	elfsplit_whole_cr3 = __sme_pa(top);
	kernel_p4d = pgtable_l5_enabled() ? PTR_ALIGN_DOWN(p4d, PAGE_SIZE) : NULL;
	kernel_pud = p4d_pgtable(*p4d);
	for (i = 0; i < ELFSPLIT_VIEW_PMDS; i++)
		kernel_pmds[i] = pud_pgtable(kernel_pud[FIRST_PUD + i]);
}

/* What the kernel has for one page of a table, even if a large page stands for the whole table. */
static pte_t kernel_entry(pmd_t pmd, unsigned int index)
{
	if (!(pmd.pmd & _PAGE_PRESENT))
		return (pte_t) { 0 };
	if (!(pmd.pmd & _PAGE_PSE))
		return READ_ONCE(((pte_t *)__va(pmd.pmd & PTE_PFN_MASK))[index]);
	return pfn_pte(pmd_pfn(pmd) + index, pgprot_large_2_4k(__pgprot(pmd_flags(pmd) & ~_PAGE_PSE)));
}

/* The caller holds the lock. */
static void sync(struct elfsplit_view *view)
{
	unsigned int table, i;

	for (table = 0; table < ELFSPLIT_VIEW_TABLES; table++) {
		pmd_t pmd = READ_ONCE(*pmd_in(kernel_pmds, table));
		pte_t *own = view->tables[table];

		for (i = 0; own && i < PTRS_PER_PTE; i++) {
			if (!(own[i].pte & OWN_BIT))
				WRITE_ONCE(own[i].pte, kernel_entry(pmd, i).pte & ~OWN_BIT);
		}
		WRITE_ONCE(pmd_in(view->pmds, table)->pmd, own ? __pa(own) | _KERNPG_TABLE : pmd.pmd);
	}
}

/* Makes all views follow what the kernel has mapped, unmapped or protected. */
void elfsplit_sync_tables(void)
{
	struct elfsplit_view *view;

	rcu_read_lock();
	list_for_each_entry_rcu(view, &elfsplit_views, link) {
		struct elfsplit_locked locked = elfsplit_lock_views();

		sync(view);
		elfsplit_unlock_views(locked);
	}
	rcu_read_unlock();
	elfsplit_flush_everywhere();
}

static void *copy_of(const void *table)
{
	void *copy = (void *)__get_free_page(GFP_KERNEL);

	return copy ? memcpy(copy, table, PAGE_SIZE) : NULL;
}

int elfsplit_make_tables(struct elfsplit_view *view)
{
	pud_t *pud = view->pud = copy_of(kernel_pud);
	void *top = pud;
	unsigned int i;

	for (i = 0; i < ELFSPLIT_VIEW_PMDS; i++) {
		view->pmds[i] = copy_of(kernel_pmds[i]);
		if (!pud || !view->pmds[i])
			return -ENOMEM;
		pud[FIRST_PUD + i].pud = __pa(view->pmds[i]) | _KERNPG_TABLE;
	}
	if (kernel_p4d) {
		top = view->p4d = copy_of(kernel_p4d);
		if (!top)
			return -ENOMEM;
		((u64 *)top)[PTRS_PER_P4D - 1] = __pa(pud) | _KERNPG_TABLE;
	}
	set_page_private(virt_to_page(top), (unsigned long)view);
	view->entry.pgd = __pa(top) | _KERNPG_TABLE | ELFSPLIT_VIEW_BIT;
	return 0;
}

/* Gives a view its own tables wherever a text lies. */
int elfsplit_cover_text(struct elfsplit_view *view, const struct elfsplit_text *text)
{
	unsigned int table;

	for (table = table_of(text->start); table <= table_of(text->start + text->size - 1); table++) {
		struct elfsplit_locked locked;
		pte_t *own;

		if (view->tables[table])
			continue;
		own = (pte_t *)get_zeroed_page(GFP_KERNEL);
		if (!own)
			return -ENOMEM;
		locked = elfsplit_lock_views();
		view->tables[table] = own;
		sync(view);
		elfsplit_unlock_views(locked);
	}
	return 0;
}

/* Shows a page of other bytes at an address, or for NULL the kernel's. The caller holds the lock. */
void elfsplit_map_in_view(struct elfsplit_view *view, unsigned long address, const void *bytes)
{
	unsigned int table = table_of(address), index = pte_index(address);
	pteval_t entry = kernel_entry(READ_ONCE(*pmd_in(kernel_pmds, table)), index).pte & ~OWN_BIT;

	if (bytes)
		entry = __pa(bytes) | (pgprot_val(PAGE_KERNEL_ROX) & ~_PAGE_GLOBAL) | OWN_BIT;
	WRITE_ONCE(view->tables[table][index].pte, entry);
}

unsigned int elfsplit_count_tables(const struct elfsplit_view *view)
{
	unsigned int table, count = !!view->p4d + 1 + ELFSPLIT_VIEW_PMDS;

	for (table = 0; table < ELFSPLIT_VIEW_TABLES; table++)
		count += !!view->tables[table];
	return count;
}

void elfsplit_free_tables(struct elfsplit_view *view)
{
	unsigned int i;

	if (view->entry.pgd)
		set_page_private(virt_to_page(view->p4d ?: view->pud), 0);
	for (i = 0; i < ELFSPLIT_VIEW_TABLES; i++)
		free_page((unsigned long)view->tables[i]);
	for (i = 0; i < ELFSPLIT_VIEW_PMDS; i++)
		free_page((unsigned long)view->pmds[i]);
	free_page((unsigned long)view->pud);
	free_page((unsigned long)view->p4d);
}

/*
 * A global entry stays in the TLB when the process changes, and would show a view the whole text.
 * Returns whether the text's first page was global. The caller flushes.
 */
bool elfsplit_set_global(const struct elfsplit_text *text, bool is_global)
{
	/* The entry code follows the maskable part, and PTI needs it as it is. */
	unsigned long end = text->start + (text->module ? text->size : text->spared[1].start);
	unsigned long address;
	bool was_global = false;

	for (address = text->start; address < end; address += PAGE_SIZE) {
		unsigned int level;
		pte_t *entry = lookup_address(address, &level);

		if (!entry || !(entry->pte & _PAGE_PRESENT))
			continue;
		if (address == text->start)
			was_global = entry->pte & _PAGE_GLOBAL;
		assign_bit(_PAGE_BIT_GLOBAL, (unsigned long *)entry, is_global);
	}
	return was_global;
}
