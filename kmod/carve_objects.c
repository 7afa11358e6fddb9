// SPDX-License-Identifier: GPL-2.0
/* Asks the kernel's allocators which object a pointer points into. */

#include <linux/kallsyms.h>
#include <linux/kfence.h>
#include <linux/mm.h>
#include <linux/sched/task_stack.h>
#include <linux/slab.h>
#include <linux/static_call.h>
#include <linux/vmalloc.h>

#include "carving.h"

/* The start of struct kmem_obj_info in mm/slab.h, and room for the rest. */
struct slab_answer {
	void *pointer, *slab, *object, *more[61];
};

void elfsplit_ask_slab(struct slab_answer *answer, void *pointer, struct folio *slab);

DEFINE_STATIC_CALL_NULL(elfsplit_slab_object, elfsplit_ask_slab);
DEFINE_STATIC_CALL_NULL(elfsplit_area_at, find_vm_area);
DEFINE_STATIC_CALL_NULL(elfsplit_symbol_at, kallsyms_lookup_size_offset);

/* The caller holds elfsplit_modules_mutex. */
int elfsplit_objects_init(void)
{
	static bool is_done;
	void *slab, *area, *symbol;

	if (is_done)
		return 0;
	slab = elfsplit_find_function("__kmem_obj_info");
	area = elfsplit_find_function("find_vm_area");
	symbol = elfsplit_find_function("kallsyms_lookup_size_offset");
	if (!slab || !area || !symbol)
		return -ENOENT;
	static_call_update(elfsplit_slab_object, slab);
	static_call_update(elfsplit_area_at, area);
	static_call_update(elfsplit_symbol_at, symbol);
	is_done = true;
	return 0;
}

/* By the page tables, since a read could upset a device. */
static unsigned long flags_of(unsigned long address)
{
	unsigned int level;
	const pte_t *entry = elfsplit_is_pointer(address) ? lookup_address(address, &level) : NULL;

	return entry ? pte_flags(*entry) : 0;
}

bool elfsplit_is_mapped(unsigned long address)
{
	return flags_of(address) & _PAGE_PRESENT;
}

static struct elfsplit_place symbol_at(unsigned long address)
{
	unsigned long size, offset;

	if (!static_call(elfsplit_symbol_at)(address, &size, &offset))
		return (struct elfsplit_place){};
	return (struct elfsplit_place){ address - offset, size };
}

/* A bit for each byte of a module's text at which a function starts. Kallsyms would read all of its symbols each time. */
unsigned long *elfsplit_map_functions(struct module *module)
{
	const struct mod_kallsyms *symbols = rcu_dereference_protected(module->kallsyms, true);
	unsigned long size = elfsplit_module_text_size(module), offset;
	unsigned long *starts = kvcalloc(BITS_TO_LONGS(size) + 1, sizeof(long), GFP_KERNEL);
	unsigned int i;

	for (i = 1; starts && i < symbols->num_symtab; i++) {
		offset = symbols->symtab[i].st_value - (unsigned long)elfsplit_module_text(module);
		if (offset < size && ELF_ST_TYPE(symbols->symtab[i].st_info) == STT_FUNC)
			__set_bit(offset, starts);
	}
	return starts;
}

bool elfsplit_is_function(const struct elfsplit_carved *carved, unsigned long address)
{
	if (address - carved->text.start < carved->text.size)
		return test_bit(address - carved->text.start, carved->function_starts);
	return address >= __START_KERNEL_map && (flags_of(address) & (_PAGE_PRESENT | _PAGE_NX)) == _PAGE_PRESENT &&
	       symbol_at(address).start == address;
}

static noinline struct elfsplit_place slab_object_at(void *pointer, struct folio *slab)
{
	struct slab_answer answer = {};

	static_call(elfsplit_slab_object)(&answer, pointer, slab);
	return (struct elfsplit_place){ (unsigned long)answer.object, answer.object ? ksize(answer.object) : 0 };
}

/* Of pages that came together and are no folio, only the first is counted as in use. */
static unsigned long count_pages(struct folio *folio)
{
	unsigned long first = folio_pfn(folio), count = 1;

	if (folio_test_large(folio))
		return folio_nr_pages(folio);
	while (count < MAX_ORDER_NR_PAGES && !(first & count) && pfn_valid(first + count) &&
	       !page_count(pfn_to_page(first + count)) && !PageBuddy(pfn_to_page(first + count)))
		count *= 2;
	return count;
}

static struct page *page_described_at(unsigned long address)
{
	unsigned long pfn = (address - VMEMMAP_START) / sizeof(struct page);

	return address >= VMEMMAP_START && pfn_valid(pfn) ? pfn_to_page(pfn) : NULL;
}

/* Its size is 0 if there is none. */
struct elfsplit_place elfsplit_object_at(const struct elfsplit_upcall *call, unsigned long pointer)
{
	unsigned long stack = (unsigned long)task_stack_page(call->caller);
	struct page *page = page_described_at(pointer);
	const struct vm_struct *area;
	struct folio *folio;

	if (elfsplit_is_mirrored(call->mirror, pointer))
		return (struct elfsplit_place){ (unsigned long)call->mirror->words, ELFSPLIT_STACK_SIZE };
	if (pointer - stack < THREAD_SIZE)
		return (struct elfsplit_place){ call->caller_sp, stack + THREAD_SIZE - call->caller_sp };
	if (pointer >= __START_KERNEL_map)
		return symbol_at(pointer);
	if (page) {
		folio = page_folio(page);
		return (struct elfsplit_place){ (unsigned long)folio, count_pages(folio) * sizeof(*page) };
	}
	if (is_vmalloc_addr((void *)pointer)) {
		area = static_call(elfsplit_area_at)((void *)pointer);
		return area ? (struct elfsplit_place){ (unsigned long)area->addr, get_vm_area_size(area) } :
			      (struct elfsplit_place){};
	}
	if (!virt_addr_valid((void *)pointer))
		return (struct elfsplit_place){};
	folio = virt_to_folio((void *)pointer);
	if (folio_test_slab(folio) && !is_kfence_address((void *)pointer))
		return slab_object_at((void *)pointer, folio);
	return (struct elfsplit_place){ (unsigned long)folio_address(folio), count_pages(folio) * PAGE_SIZE };
}

/* Inlined code computes a page's memory from its struct page, and the other way round. */
bool elfsplit_is_within(struct elfsplit_place object, unsigned long start, unsigned long size)
{
	struct page *of_object, *of_start;

	if (!object.start || !object.size)
		return false;
	if (size <= object.size && start - object.start <= object.size - size)
		return true;
	of_object = page_described_at(object.start);
	of_start = page_described_at(start);
	if (of_object && !of_start) {
		object.size = object.size / sizeof(struct page) * PAGE_SIZE;
		return size <= object.size && start - (unsigned long)page_address(of_object) <= object.size - size;
	}
	return !of_object && of_start && size <= (unsigned long)(of_start + 1) - start &&
	       (unsigned long)page_address(of_start) - (object.start & PAGE_MASK) <
	       offset_in_page(object.start) + object.size;
}
