// SPDX-License-Identifier: GPL-2.0
/*
 * Extents: the size of each allocation that a principal may free. One that starts with a line is
 * a word in its holder's record of the page, which changes without a lock. Any other is a mark.
 */

#include "isolate_lines.h"
#include "isolate_marks.h"

/* A principal's own allocation at an address, or else one that it may use. Its size is 0 if there is none. */
static struct elfsplit_mark allocation_for(u64 principal, unsigned long start)
{
	struct elfsplit_mark mark, found = {};
	const struct elfsplit_rights *rights;

	if (start % ELFSPLIT_LINE) {
		elfsplit_for_each_mark(mark, start, ELFSPLIT_MEMORY) {
			if (elfsplit_acts_for(principal, mark.holder) && found.holder != principal)
				found = mark;
		}
		return found;
	}
	elfsplit_for_each_record(rights, start & PAGE_MASK) {
		u32 size = READ_ONCE(rights->extents[offset_in_page(start) / ELFSPLIT_LINE]);

		if (size && elfsplit_acts_for(principal, rights->principal) && found.holder != principal)
			found = (struct elfsplit_mark){ start, rights->principal, size, ELFSPLIT_MEMORY };
	}
	return found;
}

unsigned long elfsplit_extent_for(u64 principal, unsigned long start)
{
	return allocation_for(principal, start).detail;
}

/* From that one holder. */
void elfsplit_drop_extent(u64 principal, unsigned long start)
{
	struct elfsplit_mark found = allocation_for(principal, start);

	if (found.detail && start % ELFSPLIT_LINE)
		elfsplit_remove_mark(&found);
	else if (found.detail)
		elfsplit_set_extent(found.holder, start, 0);
}

/* For a holder who has just got the range. If its record is gone again, so is the range. */
int elfsplit_set_extent(u64 holder, unsigned long start, unsigned long size)
{
	if (start % ELFSPLIT_LINE)
		return elfsplit_add_mark(&(struct elfsplit_mark){ start, holder, size, ELFSPLIT_MEMORY });
	WRITE_ONCE(*elfsplit_extent_at(elfsplit_record_of(holder, start & PAGE_MASK), start), size);
	return 0;
}

/* From every principal. Returns the largest size that any had. */
unsigned long elfsplit_revoke_extent(unsigned long start)
{
	struct elfsplit_rights *rights;
	struct elfsplit_mark mark;
	u32 size = 0;

	if (start % ELFSPLIT_LINE) {
		elfsplit_for_each_mark(mark, start, ELFSPLIT_MEMORY)
			size = max_t(u32, size, mark.detail);
		elfsplit_remove_marks(start, ELFSPLIT_MEMORY, ELFSPLIT_ANY, ELFSPLIT_ANY);
		return size;
	}
	elfsplit_for_each_record(rights, start & PAGE_MASK)
		size = max(size, xchg(&rights->extents[offset_in_page(start) / ELFSPLIT_LINE], 0));
	return size;
}
