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
/* The complements of those. */
extern const u64 elfsplit_bits_below[65];
extern struct elfsplit_rights elfsplit_no_rights;

static __always_inline struct elfsplit_rights **elfsplit_chain_of(unsigned long address)
{
	unsigned long index;

	/* The lowest bits of the page's number. The compiler would take a third instruction. */
	asm("imul %2, %k1, %k0; shr %3, %k0"
	    : "=r" (index) : "r" (address), "i" (ELFSPLIT_PAGE_FACTOR), "i" (32 - ELFSPLIT_PAGE_BITS) : "cc");
	return &elfsplit_pages[index];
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

/* One instruction, and a read that keeps its place among those around it. */
static __always_inline bool elfsplit_has_any(const u64 *word, u64 bits)
{
	bool has_any;

	asm volatile("test %2, %1" : "=@ccnz" (has_any) : "m" (*word), "r" (bits));
	return has_any;
}

/* What a record has of a line. The order of these two reads is the reverse of take_bytes()'s writes. */
static __always_inline u64 elfsplit_held_of(const struct elfsplit_rights *rights, unsigned int line)
{
	return READ_ONCE(rights->lines) >> line & 1 ? U64_MAX : READ_ONCE(rights->bytes[line]);
}

/* Lines of a page, and of the next. */
struct elfsplit_lines {
	u64 first, second;
};

/* So many lines, up to 64, from that of an address on. */
static __always_inline struct elfsplit_lines elfsplit_lines_at(unsigned long start, unsigned long count)
{
	struct elfsplit_lines lines = { elfsplit_bits_below[count] };

	asm("shld %%cl, %0, %1; shl %%cl, %0" : "+r" (lines.first), "+r" (lines.second) : "c" (start / ELFSPLIT_LINE) : "cc");
	return lines;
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
	if (unlikely(start % ELFSPLIT_LINE))
		return false;
	/* Or the compiler merges the two tests, at the cost of copies. */
	barrier();
	return likely(!((size - ELFSPLIT_LINE) & ~(PAGE_SIZE - ELFSPLIT_LINE)));
}

static __always_inline u32 *elfsplit_extent_at(struct elfsplit_rights *rights, unsigned long start)
{
	return &rights->extents[start / ELFSPLIT_LINE % ARRAY_SIZE(rights->extents)];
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
	unsigned long page = start & PAGE_MASK;
	struct elfsplit_rights *rights;
	struct elfsplit_lines lines;

	if (!elfsplit_is_lines(start, size))
		return false;
	rights = elfsplit_record_of(holder, page);
	/* At the chain's end this means nothing, for that has no lines. */
	if (is_allocation)
		*elfsplit_extent_at(rights, start) = size;
	lines = elfsplit_lines_at(start, size / ELFSPLIT_LINE);
	return elfsplit_grant_lines(rights, lines.first) &&
	       (!lines.second || elfsplit_grant_lines(elfsplit_record_of(holder, page + PAGE_SIZE), lines.second));
}

static __always_inline bool elfsplit_revoke_lines(unsigned long page, u64 lines)
{
	struct elfsplit_rights *rights;

	elfsplit_for_each_record(rights, page) {
		if (unlikely(elfsplit_has_any(&rights->lines, lines)))
			elfsplit_clear_bits(&rights->lines, lines);
		if (unlikely(elfsplit_has_any(&rights->filled, lines)))
			return false;
	}
	return true;
}

static __always_inline bool elfsplit_revoke_quickly(unsigned long start, unsigned long size)
{
	unsigned long page = start & PAGE_MASK;
	struct elfsplit_lines lines;

	if (!elfsplit_is_lines(start, size))
		return false;
	lines = elfsplit_lines_at(start, size / ELFSPLIT_LINE);
	return elfsplit_revoke_lines(page, lines.first) &&
	       (!lines.second || elfsplit_revoke_lines(page + PAGE_SIZE, lines.second));
}

static __always_inline bool elfsplit_has_lines(u64 holder, unsigned long page, u64 lines)
{
	return likely(!(lines & ~elfsplit_record_of(holder, page)->lines));
}

/* Whether a holder has, whole, each line that a range touches. */
static __always_inline bool elfsplit_has_quickly(u64 holder, unsigned long start, unsigned long size)
{
	unsigned long page = start & PAGE_MASK;
	struct elfsplit_lines lines;

	if (unlikely(size > PAGE_SIZE - ELFSPLIT_LINE))
		return false;
	lines = elfsplit_lines_at(start, DIV_ROUND_UP(start % ELFSPLIT_LINE + size, ELFSPLIT_LINE));
	return elfsplit_has_lines(holder, page, lines.first) &&
	       (!lines.second || elfsplit_has_lines(holder, page + PAGE_SIZE, lines.second));
}

/* Whether a principal or its shared one has a few bytes within one line, such as a lock. */
static __always_inline bool elfsplit_has_few_bytes(u64 principal, unsigned long start, unsigned long size)
{
	unsigned long line = offset_in_page(start) / ELFSPLIT_LINE;
	const struct elfsplit_rights *rights;
	u64 bytes;

	if (size > ELFSPLIT_LINE - start % ELFSPLIT_LINE)
		return false;
	bytes = elfsplit_bits_below[size] << start % ELFSPLIT_LINE;
	elfsplit_for_each_record(rights, start & PAGE_MASK) {
		if (elfsplit_acts_for(principal, rights->principal) && !(bytes & ~elfsplit_held_of(rights, line)))
			return true;
	}
	return false;
}

/* The record of a page that has no other, if it is this holder's. */
static __always_inline struct elfsplit_rights *elfsplit_only_record(u64 holder, unsigned long page)
{
	struct elfsplit_rights *own = READ_ONCE(*elfsplit_chain_of(page));

	return likely(own->page == page) && likely(own->principal == holder) &&
	       likely(own->next == &elfsplit_no_rights) ? own : NULL;
}

static __always_inline bool elfsplit_has_just(const struct elfsplit_rights *own, u64 lines)
{
	return likely(!(lines & ~own->lines)) && likely(!elfsplit_has_any(&own->filled, lines));
}

/*
 * Takes an allocation of at least this size from a holder who shares its pages with no one. Does
 * nothing unless it can do all.
 */
static __always_inline bool elfsplit_give_quickly(u64 holder, unsigned long start, unsigned long least)
{
	struct elfsplit_rights *own = elfsplit_only_record(holder, start & PAGE_MASK), *second;
	struct elfsplit_lines lines;
	unsigned long size;

	if (!own)
		return false;
	size = READ_ONCE(*elfsplit_extent_at(own, start));
	if (unlikely(size < least) || !elfsplit_is_lines(start, size))
		return false;
	lines = elfsplit_lines_at(start, size / ELFSPLIT_LINE);
	if (!elfsplit_has_just(own, lines.first))
		return false;
	if (lines.second) {
		second = elfsplit_only_record(holder, own->page + PAGE_SIZE);
		if (!second || !elfsplit_has_just(second, lines.second))
			return false;
		elfsplit_clear_bits(&second->lines, lines.second);
	}
	*elfsplit_extent_at(own, start) = 0;
	elfsplit_clear_bits(&own->lines, lines.first);
	return true;
}

/* Takes the right to free an allocation of just this size from its holder. */
static __always_inline bool elfsplit_drop_quickly(u64 holder, unsigned long start, unsigned long size)
{
	struct elfsplit_rights *own = elfsplit_record_of(holder, start & PAGE_MASK);
	u32 *extent = elfsplit_extent_at(own, start);

	if (unlikely(start % ELFSPLIT_LINE) || unlikely(own->needs_lock) || unlikely(size != *extent) || unlikely(!size))
		return false;
	*extent = 0;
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
		u64 *words = &rights->bytes[line];

		if (unlikely(elfsplit_has_any(&rights->lines, touched)) || unlikely(rights->needs_lock))
			return false;
		/* Or the compiler spends a register on each word's offset. */
		OPTIMIZER_HIDE_VAR(words);
		elfsplit_clear_bits(&words[0], ~a);
		elfsplit_clear_bits(&words[1], ~b);
		elfsplit_clear_bits(&words[2], ~c);
		elfsplit_clear_bits(&words[3], ~d);
	}
	return true;
}

#endif
