// SPDX-License-Identifier: GPL-2.0
/*
 * The pages of views. One that keeps everything is the kernel's own, one that keeps nothing is a
 * common page of int3, and any other is a copy, shared by all views that keep the same bytes.
 */

#include <linux/hashtable.h>
#include <linux/slab.h>

#include "views.h"

/* A trap can allocate nothing, so it takes from these. */
#define SPARES 192

/* All guarded by elfsplit_lock_views(). */
static DEFINE_HASHTABLE(copies, 12);
static HLIST_HEAD(spares);
static unsigned int spare_count;

/* kmalloc() would nearly double their size. */
static struct kmem_cache *copy_cache;
static u8 *masked_page;

static bool is_copy(const struct elfsplit_copy *page)
{
	return page != ELFSPLIT_ALL_MASKED && page != ELFSPLIT_ALL_KEPT;
}

static unsigned int index_of(const struct elfsplit_view_part *part, unsigned long address)
{
	return (address - part->text->start) >> PAGE_SHIFT;
}

struct elfsplit_view_part *elfsplit_part_at(const struct elfsplit_view *view, unsigned long address)
{
	struct elfsplit_view_part *part;

	list_for_each_entry(part, &view->parts, link) {
		if (address - part->text->start < part->text->size)
			return part;
	}
	return NULL;
}

bool elfsplit_is_kept(const struct elfsplit_view_part *part, unsigned long address)
{
	const struct elfsplit_copy *page = part->pages[index_of(part, address)];

	return is_copy(page) ? test_bit(offset_in_page(address), page->kept) : page == ELFSPLIT_ALL_KEPT;
}

static struct elfsplit_copy *new_copy(gfp_t flags)
{
	struct elfsplit_copy *copy = kmem_cache_zalloc(copy_cache, flags);

	if (!copy)
		return NULL;
	copy->bytes = (u8 *)__get_free_page(flags);
	if (!copy->bytes) {
		kmem_cache_free(copy_cache, copy);
		return NULL;
	}
	memset64((u64 *)copy->bytes, REPEAT_BYTE(INT3_INSN_OPCODE), PAGE_SIZE / sizeof(u64));
	return copy;
}

static void free_copy(struct elfsplit_copy *copy)
{
	if (!copy)
		return;
	free_page((unsigned long)copy->bytes);
	kmem_cache_free(copy_cache, copy);
}

/* Takes the kept bytes between two offsets from the kernel's text. */
static void take_bytes(struct elfsplit_copy *copy, unsigned int from, unsigned int to)
{
	const u8 *text = (const u8 *)copy->address;
	unsigned int end;
	u8 byte;

	if (copy->has_detour) {
		for (; from < to; from++) {
			if (elfsplit_detour_byte(copy->address + from, &byte))
				WRITE_ONCE(copy->bytes[from], byte);
			else if (test_bit(from, copy->kept))
				WRITE_ONCE(copy->bytes[from], text[from]);
		}
		return;
	}
	for (; (from = find_next_bit(copy->kept, to, from)) < to; from = end) {
		end = find_next_zero_bit(copy->kept, to, from);
		memcpy(copy->bytes + from, text + from, end - from);
	}
}

static void start_copy(struct elfsplit_copy *copy, unsigned long address, const unsigned long *kept)
{
	copy->address = address;
	copy->has_detour = elfsplit_page_has_detour(address);
	if (kept)
		bitmap_copy(copy->kept, kept, PAGE_SIZE);
	take_bytes(copy, 0, PAGE_SIZE);
	hash_add(copies, &copy->link, address >> PAGE_SHIFT);
}

static struct elfsplit_copy *find_equal(unsigned long address, const unsigned long *kept)
{
	struct elfsplit_copy *copy;

	hash_for_each_possible(copies, copy, link, address >> PAGE_SHIFT) {
		if (copy->address == address && !copy->is_private && bitmap_equal(copy->kept, kept, PAGE_SIZE))
			return copy;
	}
	return NULL;
}

static void show(struct elfsplit_view *view, struct elfsplit_view_part *part, unsigned long address,
		 struct elfsplit_copy *page)
{
	part->pages[index_of(part, address)] = page;
	if (is_copy(page))
		page->users++;
	elfsplit_map_in_view(view, address,
			     is_copy(page) ? page->bytes : page == ELFSPLIT_ALL_KEPT ? NULL : masked_page);
}

/* Masks a part, which keeps everything so far, by one bit for each byte. */
int elfsplit_fill_part(struct elfsplit_view *view, struct elfsplit_view_part *part, const unsigned long *kept)
{
	/* Learning changes too many pages at once for the spares, so it has all from the start. */
	const bool is_private = elfsplit_is_learning(view);
	unsigned long address = part->text->start, end = address + part->text->size;
	struct elfsplit_copy *fresh = NULL;

	for (; address < end; address += PAGE_SIZE, kept += BITS_TO_LONGS(PAGE_SIZE)) {
		bool has_detour = elfsplit_page_has_detour(address);
		struct elfsplit_copy *page = ELFSPLIT_ALL_MASKED;
		struct elfsplit_locked locked;

		if (!has_detour && bitmap_full(kept, PAGE_SIZE))
			continue;
		fresh = fresh ?: new_copy(GFP_KERNEL);
		if (!fresh)
			return -ENOMEM;
		locked = elfsplit_lock_views();
		if (is_private || has_detour || !bitmap_empty(kept, PAGE_SIZE)) {
			page = is_private ? NULL : find_equal(address, kept);
			if (!page) {
				swap(page, fresh);
				page->is_private = is_private;
				start_copy(page, address, kept);
			}
		}
		show(view, part, address, page);
		elfsplit_unlock_views(locked);
		cond_resched();
	}
	free_copy(fresh);
	return 0;
}

/* Makes a part keep everything again. */
void elfsplit_empty_part(struct elfsplit_view *view, struct elfsplit_view_part *part)
{
	unsigned long address = part->text->start, end = address + part->text->size;
	struct elfsplit_locked locked = elfsplit_lock_views();
	struct elfsplit_copy *page;
	struct hlist_node *next;
	HLIST_HEAD(unused);

	for (; address < end; address += PAGE_SIZE) {
		page = part->pages[index_of(part, address)];
		show(view, part, address, ELFSPLIT_ALL_KEPT);
		if (is_copy(page) && !--page->users) {
			hash_del(&page->link);
			hlist_add_head(&page->link, &unused);
		}
	}
	elfsplit_unlock_views(locked);
	if (!hlist_empty(&unused))
		elfsplit_flush_everywhere();
	hlist_for_each_entry_safe(page, next, &unused, link)
		free_copy(page);
}

/* Unmasks bytes on pages that only this part has. The caller holds the lock. */
void elfsplit_reveal(struct elfsplit_view_part *part, unsigned long start, unsigned long end)
{
	while (start < end) {
		struct elfsplit_copy *page = part->pages[index_of(part, start)];
		unsigned int from = offset_in_page(start), size = min(PAGE_SIZE - from, end - start);

		if (is_copy(page)) {
			bitmap_set(page->kept, from, size);
			take_bytes(page, from, from + size);
		}
		start += size;
	}
}

static bool needs_own_copy(const struct elfsplit_copy *page)
{
	return is_copy(page) ? page->users > 1 : page == ELFSPLIT_ALL_MASKED;
}

/* Unmasks bytes of a view that may be running. Fails only for want of spares. The caller holds the lock. */
bool elfsplit_grow(struct elfsplit_view *view, struct elfsplit_view_part *part, unsigned long start,
		   unsigned long end)
{
	unsigned int needed = 0;
	unsigned long address;

	for (address = start & PAGE_MASK; address < end; address += PAGE_SIZE)
		needed += needs_own_copy(part->pages[index_of(part, address)]);
	if (needed > spare_count)
		return false;
	for (address = start; address < end; address++)
		view->grown_bytes += !elfsplit_is_kept(part, address);

	elfsplit_halt_others();
	for (address = start & PAGE_MASK; address < end; address += PAGE_SIZE) {
		struct elfsplit_copy *old = part->pages[index_of(part, address)], *own;

		if (!needs_own_copy(old))
			continue;
		own = hlist_entry(spares.first, typeof(*own), link);
		hlist_del(&own->link);
		spare_count--;
		start_copy(own, address, old ? old->kept : NULL);
		show(view, part, address, own);
		if (old)
			old->users--;
	}
	elfsplit_reveal(part, start, end);
	elfsplit_resume_others();
	return true;
}

/* The kernel has patched its text. The caller holds the lock. */
void elfsplit_update_copies(unsigned long start, unsigned long end)
{
	while (start < end) {
		unsigned int from = offset_in_page(start), size = min(PAGE_SIZE - from, end - start);
		struct elfsplit_copy *copy;

		hash_for_each_possible(copies, copy, link, start >> PAGE_SHIFT) {
			if (copy->address == start - from)
				take_bytes(copy, from, from + size);
		}
		start += size;
	}
}

bool elfsplit_lacks_spares(void)
{
	return READ_ONCE(spare_count) < SPARES;
}

void elfsplit_stock_spares(void)
{
	while (elfsplit_lacks_spares()) {
		struct elfsplit_copy *spare = new_copy(GFP_KERNEL | __GFP_NOFAIL);
		struct elfsplit_locked locked = elfsplit_lock_views();

		hlist_add_head(&spare->link, &spares);
		spare_count++;
		elfsplit_unlock_views(locked);
	}
}

int elfsplit_pages_init(void)
{
	masked_page = (u8 *)__get_free_page(GFP_KERNEL);
	copy_cache = KMEM_CACHE(elfsplit_copy, 0);
	if (!masked_page || !copy_cache) {
		elfsplit_pages_exit();
		return -ENOMEM;
	}
	memset(masked_page, INT3_INSN_OPCODE, PAGE_SIZE);
	elfsplit_stock_spares();
	return 0;
}

void elfsplit_pages_exit(void)
{
	struct elfsplit_copy *spare;
	struct hlist_node *next;

	hlist_for_each_entry_safe(spare, next, &spares, link)
		free_copy(spare);
	INIT_HLIST_HEAD(&spares);
	spare_count = 0;
	kmem_cache_destroy(copy_cache);
	free_page((unsigned long)masked_page);
}
