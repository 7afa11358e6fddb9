// SPDX-License-Identifier: GPL-2.0
/* Adds a text to a view, masked as its record says, and takes it out again. */

#include <linux/slab.h>

#include "views.h"

static void keep_spans(unsigned long *kept, const struct elfsplit_span *spans, u32 count)
{
	for (; count--; spans++)
		bitmap_set(kept, spans->start, spans->end - spans->start);
}

static void choose_bytes(const struct elfsplit_view *view, const struct elfsplit_text *text,
			 unsigned long *kept)
{
	const struct elfsplit_record *record = elfsplit_find_record(view, text);
	enum elfsplit_symbol dispatcher;

	if (view->mode == ELFSPLIT_WHOLE) {
		bitmap_fill(kept, text->size);
		for (dispatcher = ELFSPLIT_X64_DISPATCHER; dispatcher < ELFSPLIT_SYMBOLS; dispatcher++) {
			if (elfsplit_symbols[dispatcher])
				__clear_bit(elfsplit_symbol_address(dispatcher) - text->start, kept);
		}
		return;
	}
	if (record) {
		keep_spans(kept, record->kept, record->count);
		elfsplit_complete_instructions(text, kept);
	}
	keep_spans(kept, text->spared, ARRAY_SIZE(text->spared));
}

/* The caller holds both mutexes, and flushes. After a failure the part may be there, half masked. */
int elfsplit_add_part(struct elfsplit_view *view, const struct elfsplit_text *text)
{
	unsigned int i, pages = text->size >> PAGE_SHIFT;
	struct elfsplit_locked locked;
	struct elfsplit_view_part *part;
	unsigned long *kept;
	int err;

	if (view->mode == ELFSPLIT_WHOLE && text->module)
		return 0;
	part = kvzalloc(struct_size(part, pages, pages), GFP_KERNEL);
	kept = kvzalloc(text->size / BITS_PER_BYTE, GFP_KERNEL);
	err = part && kept ? elfsplit_cover_text(view, text) : -ENOMEM;
	if (err) {
		kvfree(part);
	} else {
		part->text = text;
		for (i = 0; i < pages; i++)
			part->pages[i] = ELFSPLIT_ALL_KEPT;
		locked = elfsplit_lock_views();
		list_add_tail(&part->link, &view->parts);
		elfsplit_unlock_views(locked);

		choose_bytes(view, text, kept);
		err = elfsplit_fill_part(view, part, kept);
	}
	kvfree(kept);
	return err;
}

/* The same mutexes are held. */
void elfsplit_remove_part(struct elfsplit_view *view, struct elfsplit_view_part *part)
{
	struct elfsplit_locked locked;

	elfsplit_empty_part(view, part);
	locked = elfsplit_lock_views();
	list_del(&part->link);
	elfsplit_unlock_views(locked);
	kvfree(part);
}
