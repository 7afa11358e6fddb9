/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The common changes and checks of WRITE capabilities, with no lock and no call.
 *
 * Each returns false where isolate_rights.c must do the work. It may have done a part by then, and
 * all but elfsplit_give_quickly() can be done twice.
 *
 * Only changes of different bytes must come out right when they meet, so one atomic operation for
 * each word is enough. Two that meet on the same bytes leave a state that a revocation clears.
 */
#ifndef ELFSPLIT_ISOLATE_LINES_H
#define ELFSPLIT_ISOLATE_LINES_H

#include "isolation.h"

/* A word whose bits are set from this one on; for 64, none. */
extern const u64 elfsplit_bits_from[65];
extern struct elfsplit_rights elfsplit_no_rights;

static __always_inline struct elfsplit_rights **elfsplit_chain_of(unsigned long address)
{
	return &elfsplit_pages[(address >> PAGE_SHIFT) % ELFSPLIT_PAGE_BUCKETS];
}

#define elfsplit_for_each_record(rights, address)						\
	for (rights = READ_ONCE(*elfsplit_chain_of(address)); rights != &elfsplit_no_rights;	\
	     rights = READ_ONCE(rights->next))							\
		if (rights->page == (address))

/* These are full barriers, as every locked instruction is. So a plain read after one is fresh. */
static __always_inline void elfsplit_set_bits(u64 *word, u64 bits)
{
	arch_atomic64_or(bits, (atomic64_t *)word);
}

static __always_inline void elfsplit_clear_bits(u64 *word, u64 bits)
{
	arch_atomic64_and(~bits, (atomic64_t *)word);
}

/* The lines from an offset in a page on, which is a multiple of a line. */
static __always_inline u64 elfsplit_lines_from(unsigned long offset)
{
	return *(const u64 *)((const void *)elfsplit_bits_from + offset / (ELFSPLIT_LINE / sizeof(u64)));
}

static __always_inline u64 elfsplit_lines_between(unsigned long first, unsigned long end)
{
	return elfsplit_lines_from(first) ^ elfsplit_lines_from(end);
}

/* Without one, this gives the end of the chain, which holds nothing and needs the lock. */
static __always_inline struct elfsplit_rights *elfsplit_record_of(u64 holder, unsigned long page)
{
	struct elfsplit_rights *rights = READ_ONCE(*elfsplit_chain_of(page));

	while (unlikely(rights->page != page || rights->principal != holder) && rights != &elfsplit_no_rights)
		rights = READ_ONCE(rights->next);
	return rights;
}

/* Whether a range is whole lines, and at most a page long. It then lies in two pages at most. */
static __always_inline bool elfsplit_is_lines(unsigned long start, unsigned long size)
{
	return likely(!(start % ELFSPLIT_LINE)) && likely(!((size - ELFSPLIT_LINE) & ~(PAGE_SIZE - ELFSPLIT_LINE)));
}

static __always_inline u32 *elfsplit_extent_at(struct elfsplit_rights *rights, unsigned long offset)
{
	return (void *)rights->extents + offset / (ELFSPLIT_LINE / sizeof(u32));
}

static __always_inline bool elfsplit_grant_lines(struct elfsplit_rights *rights, u64 lines)
{
	if (unlikely(rights->needs_lock))
		return false;
	elfsplit_set_bits(&rights->lines, lines);
	return likely(!rights->needs_lock);
}

static __always_inline bool elfsplit_grant_quickly(u64 holder, unsigned long start, unsigned long size,
						   bool is_allocation)
{
	unsigned long page = start & PAGE_MASK, first = offset_in_page(start), end = first + size;
	struct elfsplit_rights *rights;

	if (!elfsplit_is_lines(start, size))
		return false;
	rights = elfsplit_record_of(holder, page);
	/* At the chain's end this means nothing, for that has no lines. */
	if (is_allocation)
		*elfsplit_extent_at(rights, first) = size;
	if (end <= PAGE_SIZE)
		return elfsplit_grant_lines(rights, elfsplit_lines_between(first, end));
	return elfsplit_grant_lines(rights, elfsplit_lines_from(first)) &&
	       elfsplit_grant_lines(elfsplit_record_of(holder, page + PAGE_SIZE), ~elfsplit_lines_from(end - PAGE_SIZE));
}

static __always_inline bool elfsplit_revoke_lines(unsigned long page, u64 lines)
{
	struct elfsplit_rights *rights;

	elfsplit_for_each_record(rights, page) {
		if (rights->lines & lines)
			elfsplit_clear_bits(&rights->lines, lines);
		if (unlikely(rights->filled & lines))
			return false;
	}
	return true;
}

static __always_inline bool elfsplit_revoke_quickly(unsigned long start, unsigned long size)
{
	unsigned long page = start & PAGE_MASK, first = offset_in_page(start), end = first + size;

	if (!elfsplit_is_lines(start, size))
		return false;
	if (end <= PAGE_SIZE)
		return elfsplit_revoke_lines(page, elfsplit_lines_between(first, end));
	return elfsplit_revoke_lines(page, elfsplit_lines_from(first)) &&
	       elfsplit_revoke_lines(page + PAGE_SIZE, ~elfsplit_lines_from(end - PAGE_SIZE));
}

static __always_inline bool elfsplit_has_lines(u64 holder, unsigned long page, u64 lines)
{
	return likely(!(lines & ~elfsplit_record_of(holder, page)->lines));
}

/* Whether a holder has, whole, each line that a range touches. */
static __always_inline bool elfsplit_has_quickly(u64 holder, unsigned long start, unsigned long size)
{
	unsigned long page = start & PAGE_MASK, last = (offset_in_page(start) + size - 1) / ELFSPLIT_LINE;
	u64 lines = elfsplit_bits_from[offset_in_page(start) / ELFSPLIT_LINE];

	if (unlikely(size - 1 >= PAGE_SIZE))
		return false;
	if (last < 64)
		return elfsplit_has_lines(holder, page, lines ^ elfsplit_bits_from[last + 1]);
	return elfsplit_has_lines(holder, page, lines) &&
	       elfsplit_has_lines(holder, page + PAGE_SIZE, ~elfsplit_bits_from[last - 63]);
}

/* Whether a record has these lines whole, and no one has anything else in them. */
static __always_inline bool elfsplit_has_alone(const struct elfsplit_rights *own, unsigned long page, u64 lines)
{
	const struct elfsplit_rights *rights = READ_ONCE(*elfsplit_chain_of(page));

	if (unlikely(lines & ~own->lines) || unlikely(lines & own->filled))
		return false;
	if (likely(rights == own) && likely(own->next == &elfsplit_no_rights))
		return true;
	for (; rights; rights = READ_ONCE(rights->next)) {
		if (rights != own && rights->page == page && unlikely((rights->lines | rights->filled) & lines))
			return false;
	}
	return true;
}

/* Takes an allocation of at least this size from its only holder. Does nothing unless it can do all. */
static __always_inline bool elfsplit_give_quickly(u64 holder, unsigned long start, unsigned long least)
{
	unsigned long page = start & PAGE_MASK, first = offset_in_page(start), size, end;
	struct elfsplit_rights *own = elfsplit_record_of(holder, page), *second;
	u64 lines;

	if (unlikely(start % ELFSPLIT_LINE))
		return false;
	size = *elfsplit_extent_at(own, first);
	end = first + size;
	if (unlikely(size < least) || !elfsplit_is_lines(0, size))
		return false;
	lines = end <= PAGE_SIZE ? elfsplit_lines_between(first, end) : elfsplit_lines_from(first);
	if (!elfsplit_has_alone(own, page, lines))
		return false;
	if (end > PAGE_SIZE) {
		u64 more = ~elfsplit_lines_from(end - PAGE_SIZE);

		second = elfsplit_record_of(holder, page + PAGE_SIZE);
		if (!elfsplit_has_alone(second, page + PAGE_SIZE, more))
			return false;
		elfsplit_clear_bits(&second->lines, more);
	}
	*elfsplit_extent_at(own, first) = 0;
	elfsplit_clear_bits(&own->lines, lines);
	return true;
}

/* Members of a structure: a mask of bytes for each of four lines, from one that starts in this page. */
#define ELFSPLIT_MEMBER_LINES 4

static __always_inline bool elfsplit_fits_members(unsigned long start)
{
	return likely(!(start % ELFSPLIT_LINE)) &&
	       likely(offset_in_page(start) <= PAGE_SIZE - ELFSPLIT_MEMBER_LINES * ELFSPLIT_LINE);
}

static __always_inline bool elfsplit_grant_members(u64 holder, unsigned long start, u64 a, u64 b, u64 c, u64 d)
{
	struct elfsplit_rights *rights = elfsplit_record_of(holder, start & PAGE_MASK);
	unsigned long line = offset_in_page(start) / ELFSPLIT_LINE;

	if (!elfsplit_fits_members(start) || unlikely(rights->needs_lock))
		return false;
	elfsplit_set_bits(&rights->bytes[line], a);
	elfsplit_set_bits(&rights->bytes[line + 1], b);
	elfsplit_set_bits(&rights->bytes[line + 2], c);
	elfsplit_set_bits(&rights->bytes[line + 3], d);
	elfsplit_set_bits(&rights->filled, elfsplit_bits_from[line] ^ elfsplit_bits_from[line + ELFSPLIT_MEMBER_LINES]);
	return likely(!rights->needs_lock);
}

/* These masks have the bytes that stay. */
static __always_inline bool elfsplit_revoke_members(unsigned long start, u64 a, u64 b, u64 c, u64 d)
{
	unsigned long line = offset_in_page(start) / ELFSPLIT_LINE;
	struct elfsplit_rights *rights;
	u64 touched;

	if (!elfsplit_fits_members(start))
		return false;
	touched = elfsplit_bits_from[line] ^ elfsplit_bits_from[line + ELFSPLIT_MEMBER_LINES];
	elfsplit_for_each_record(rights, start & PAGE_MASK) {
		if (unlikely(rights->lines & touched) || unlikely(rights->needs_lock))
			return false;
		elfsplit_clear_bits(&rights->bytes[line], ~a);
		elfsplit_clear_bits(&rights->bytes[line + 1], ~b);
		elfsplit_clear_bits(&rights->bytes[line + 2], ~c);
		elfsplit_clear_bits(&rights->bytes[line + 3], ~d);
	}
	return true;
}

#endif
