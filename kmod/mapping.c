// SPDX-License-Identifier: GPL-2.0
/* Maps a module's moving part at a new address, sends new calls there, and removes old mappings. */

#include <linux/mm.h>
#include <linux/random.h>
#include <linux/rculist.h>
#include <linux/slab.h>

#include "elfsplit.h"
#include "moving.h"

#define RETIRED BIT(ELFSPLIT_RETIRED_BIT)

static_assert(offsetof(struct elfsplit_handle, enters) == ELFSPLIT_HANDLE_ENTERS);
static_assert(offsetof(struct elfsplit_handle, exits) == ELFSPLIT_HANDLE_EXITS);
static_assert(offsetof(struct elfsplit_handle, distance) == ELFSPLIT_HANDLE_DISTANCE);
static_assert(offsetof(struct elfsplit_handle, successor) == ELFSPLIT_HANDLE_SUCCESSOR);

#define for_each_section(index, range, layout)						\
	for ((index) = 0; (index) < ELFSPLIT_MOVING_SECTIONS; (index)++)		\
		if ((range) = &(layout)->moving[index], (range)->start != (range)->end)

static unsigned long pages_in(const struct elfsplit_range *range)
{
	return (range->end - range->start) / PAGE_SIZE;
}

/* The sections keep the distances that the loader gave them, which its relocations count on. */
static unsigned long random_distance(const struct elfsplit_pic *layout)
{
	unsigned long lowest = ULONG_MAX, highest = 0, distance;
	const struct elfsplit_range *range;
	unsigned int index;
	bool is_vacant;

	for_each_section(index, range, layout) {
		lowest = min(lowest, range->start);
		highest = max(highest, range->end);
	}
	do {
		distance = elfsplit_random_address(highest - lowest, PAGE_SIZE) - lowest;
		is_vacant = true;
		for_each_section(index, range, layout)
			is_vacant &= elfsplit_is_vacant(range->start + distance, range->end - range->start);
	} while (!is_vacant);
	return distance;
}

static void set_distance(const struct elfsplit_mapping *mapping, unsigned long distance)
{
	int cpu;

	for_each_possible_cpu(cpu)
		WRITE_ONCE(per_cpu_ptr(mapping->handle, cpu)->distance, distance);
}

static struct elfsplit_mapping *spare_mapping(struct elfsplit_placement *placement)
{
	struct elfsplit_mapping *mapping;
	int cpu;

	mapping = list_first_entry_or_null(&placement->spare_mappings, struct elfsplit_mapping, spare_link);
	if (mapping)
		return mapping;
	mapping = kzalloc(sizeof(*mapping), GFP_KERNEL);
	if (!mapping)
		return NULL;
	mapping->handle = alloc_percpu(struct elfsplit_handle);
	if (placement->layout.flags & ELFSPLIT_ENCRYPT)
		mapping->key_page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	if (!mapping->handle || (placement->layout.flags & ELFSPLIT_ENCRYPT && !mapping->key_page)) {
		elfsplit_free_mapping(mapping);
		return NULL;
	}
	for_each_possible_cpu(cpu)
		per_cpu_ptr(mapping->handle, cpu)->successor = placement->layout.entries.start;
	list_add(&mapping->spare_link, &placement->spare_mappings);
	return mapping;
}

void elfsplit_free_mapping(struct elfsplit_mapping *mapping)
{
	free_percpu(mapping->handle);
	if (mapping->key_page)
		__free_page(mapping->key_page);
	kfree(mapping);
}

static void unmap(struct elfsplit_placement *placement, const struct elfsplit_mapping *mapping)
{
	const struct elfsplit_range *range;
	unsigned int index;

	for_each_section(index, range, &placement->layout)
		elfsplit_unmap(range->start + mapping->distance, pages_in(range));
}

static int map(struct elfsplit_placement *placement, struct elfsplit_mapping *mapping)
{
	const struct elfsplit_range *range;
	unsigned int index;
	int err = 0;

	mapping->distance = random_distance(&placement->layout);
	if (mapping->key_page) {
		mapping->key = get_random_u64();
		*(unsigned long *)page_address(mapping->key_page) = mapping->key;
	}
	for_each_section(index, range, &placement->layout) {
		struct page **pages = index == ELFSPLIT_KEY ? &mapping->key_page : placement->pages[index];
		pgprot_t protection = index == ELFSPLIT_TEXT ? PAGE_KERNEL_ROX :
				      index == ELFSPLIT_DATA ? PAGE_KERNEL : PAGE_KERNEL_RO;

		err = err ?: elfsplit_map(range->start + mapping->distance, pages, pages_in(range), protection);
	}
	if (err) {
		unmap(placement, mapping);
		elfsplit_flush();
	}
	return err;
}

/* For a module that is placed once: each wrapper has an entry with its function's address. */
static void fill_entries(const struct elfsplit_range *entries, unsigned long distance)
{
	unsigned long entry;

	for (entry = entries->start; entry < entries->end; entry += sizeof(entry)) {
		unsigned long address = *(unsigned long *)entry + distance;

		elfsplit_write_read_only(entry, &address, sizeof(address));
	}
}

/* The mapping before takes no more calls once elfsplit_flush() has run. */
int elfsplit_add_mapping(struct elfsplit_placement *placement)
{
	struct elfsplit_mapping *mapping = spare_mapping(placement);
	int err = mapping ? map(placement, mapping) : -ENOMEM;

	if (err)
		return err;
	list_del(&mapping->spare_link);
	list_add_tail_rcu(&mapping->link, &placement->mappings);
	if (!(placement->layout.flags & ELFSPLIT_RERANDOMIZE)) {
		fill_entries(&placement->layout.entries, mapping->distance);
		return 0;
	}
	set_distance(mapping, mapping->distance);
	elfsplit_write_read_only(placement->layout.entries.start, &mapping->handle, sizeof(mapping->handle));
	if (!list_is_first(&mapping->link, &placement->mappings)) {
		mapping = list_prev_entry(mapping, link);
		mapping->retired_at = jiffies;
		set_distance(mapping, RETIRED);
	}
	return 0;
}

/* A call may leave on another CPU, so the exits are read first: then each has its entry counted. */
bool elfsplit_is_drained(const struct elfsplit_mapping *mapping)
{
	unsigned long open = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		open -= READ_ONCE(per_cpu_ptr(mapping->handle, cpu)->exits);
	/* Keeps the two sums in that order. */
	smp_rmb();
	for_each_possible_cpu(cpu)
		open += READ_ONCE(per_cpu_ptr(mapping->handle, cpu)->enters);
	return !open;
}

/* Readers may be at its link until elfsplit_flush(), which comes before any new mapping. */
void elfsplit_remove_mapping(struct elfsplit_placement *placement, struct elfsplit_mapping *mapping)
{
	list_del_rcu(&mapping->link);
	list_add(&mapping->spare_link, &placement->spare_mappings);
	unmap(placement, mapping);
}

/* The module and the mapping that have code at an address, or NULL. Interrupts are off. */
struct elfsplit_placement *elfsplit_find_mapping(unsigned long address,
						 const struct elfsplit_mapping **found)
{
	const struct elfsplit_mapping *mapping;
	struct elfsplit_placement *placement;

	if (!elfsplit_in_arena(address))
		return NULL;
	list_for_each_entry_lockless(placement, &elfsplit_placements, link) {
		const struct elfsplit_range *text = &placement->layout.moving[ELFSPLIT_TEXT];

		list_for_each_entry_lockless(mapping, &placement->mappings, link) {
			*found = mapping;
			if (address - mapping->distance - text->start < text->end - text->start)
				return placement;
		}
	}
	return NULL;
}

/* Where the code at an address was loaded, which is how the kernel knows it. */
unsigned long elfsplit_loaded_address(unsigned long address)
{
	const struct elfsplit_mapping *mapping;
	unsigned long flags;

	local_irq_save(flags);
	if (elfsplit_find_mapping(address, &mapping))
		address -= mapping->distance;
	local_irq_restore(flags);
	return address;
}
