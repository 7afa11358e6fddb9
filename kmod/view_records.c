// SPDX-License-Identifier: GPL-2.0
/* Records, the form in which user space says and hears what a view keeps. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/slab.h>

#include "views.h"

struct saved_record {
	struct list_head link;
	struct elfsplit_record *record;
};

static size_t size_of(const struct elfsplit_record *record)
{
	return struct_size(record, kept, record->count);
}

#define for_each_record(record, request, size) \
	for (record = (void *)(request)->services + (request)->services_size; \
	     (void *)record < (void *)(request) + (size); record = (void *)record + size_of(record))

static bool is_name(const char *name)
{
	return strnlen(name, ELFSPLIT_NAME_SIZE) < ELFSPLIT_NAME_SIZE;
}

int elfsplit_check_request(const struct elfsplit_view_request *request, size_t size)
{
	const struct elfsplit_record *record;
	u32 i;

	if (size < sizeof(*request) || request->mode >= ELFSPLIT_LAST || !is_name(request->name) ||
	    request->services_size > size - sizeof(*request) || !request->services_size ||
	    request->services_size % 8 || request->services[request->services_size - 1])
		return -EINVAL;
	/* The name goes into the log and the status. */
	for (i = 0; request->name[i]; i++) {
		if (request->name[i] <= ' ' || request->name[i] > '~')
			return -EINVAL;
	}
	for_each_record(record, request, size) {
		size_t left = (void *)request + size - (void *)record;

		if (left < sizeof(*record) || left < size_of(record) || !is_name(record->name))
			return -EINVAL;
		for (i = 0; i < record->count; i++) {
			if (record->kept[i].start >= record->kept[i].end || record->kept[i].end > record->size ||
			    (i && record->kept[i].start < record->kept[i - 1].end))
				return -EINVAL;
		}
	}
	return 0;
}

static bool describes(const struct elfsplit_record *record, const struct elfsplit_text *text)
{
	return record->fingerprint == text->fingerprint && record->size == text->size &&
	       !strcmp(record->name, text->name);
}

static struct saved_record *find_saved(const struct elfsplit_view *view, const struct elfsplit_text *text)
{
	struct saved_record *saved;

	list_for_each_entry(saved, &view->saved_records, link) {
		if (describes(saved->record, text))
			return saved;
	}
	return NULL;
}

/* NULL if the view keeps nothing of this text. */
const struct elfsplit_record *elfsplit_find_record(const struct elfsplit_view *view,
						   const struct elfsplit_text *text)
{
	const struct saved_record *saved = find_saved(view, text);
	const struct elfsplit_record *record;

	if (saved)
		return saved->record;
	for_each_record(record, view->request, view->request_size) {
		if (describes(record, text))
			return record;
	}
	return NULL;
}

static void add_span(struct elfsplit_record *record, u32 room, u32 start, u32 end)
{
	if (record->count && record->count <= room && record->kept[record->count - 1].end == start) {
		record->kept[record->count - 1].end = end;
		return;
	}
	if (record->count < room)
		record->kept[record->count] = (struct elfsplit_span) { start, end };
	record->count++;
}

/* Lists what fits in the room, and counts at least all. */
static void list_spans(const struct elfsplit_view_part *part, struct elfsplit_record *record, u32 room)
{
	unsigned int start, end;
	u32 page;

	record->count = 0;
	for (page = 0; page < part->text->size; page += PAGE_SIZE) {
		struct elfsplit_locked locked = elfsplit_lock_views();
		const struct elfsplit_copy *copy = part->pages[page >> PAGE_SHIFT];

		if (copy == ELFSPLIT_ALL_KEPT) {
			add_span(record, room, page, page + PAGE_SIZE);
		} else if (copy != ELFSPLIT_ALL_MASKED) {
			for_each_set_bitrange(start, end, copy->kept, PAGE_SIZE)
				add_span(record, room, page + start, page + end);
		}
		elfsplit_unlock_views(locked);
	}
}

/* Returns a record for kvfree(), or NULL. */
static struct elfsplit_record *record_of(const struct elfsplit_view_part *part)
{
	const struct elfsplit_text *text = part->text;
	struct elfsplit_record *record = NULL;
	u32 room = text->size / 256;

	/* The view may grow meanwhile. */
	do {
		room = record ? 2 * record->count : room;
		kvfree(record);
		record = kvzalloc(struct_size(record, kept, room), GFP_KERNEL);
		if (!record)
			return NULL;
		list_spans(part, record, room);
	} while (record->count > room);

	strscpy(record->name, text->name, sizeof(record->name));
	record->fingerprint = text->fingerprint;
	record->address = text->start;
	record->size = text->size;
	memcpy(record->spared, text->spared, sizeof(record->spared));
	return record;
}

static void free_saved(struct saved_record *saved)
{
	list_del(&saved->link);
	kvfree(saved->record);
	kfree(saved);
}

/* Remembers what was learned of a module that is going. */
void elfsplit_save_record(struct elfsplit_view *view, const struct elfsplit_view_part *part)
{
	struct saved_record *old = find_saved(view, part->text), *saved;
	struct elfsplit_record *record = record_of(part);

	if (!record) {
		pr_err("view %s: no memory to remember the module %s\n", view->request->name, part->text->name);
		return;
	}
	if (old)
		free_saved(old);
	saved = kmalloc(sizeof(*saved), GFP_KERNEL | __GFP_NOFAIL);
	saved->record = record;
	record->address = 0;
	list_add_tail(&saved->link, &view->saved_records);
}

void elfsplit_free_records(struct elfsplit_view *view)
{
	struct saved_record *saved, *next;

	list_for_each_entry_safe(saved, next, &view->saved_records, link)
		free_saved(saved);
}

struct listing {
	void *bytes;
	size_t size, room;
};

static bool append(struct listing *listing, const struct elfsplit_record *record)
{
	if (record && listing->size + size_of(record) > listing->room) {
		size_t room = 2 * (listing->size + size_of(record));
		void *bytes = kvmalloc(room, GFP_KERNEL);

		if (bytes && listing->size)
			memcpy(bytes, listing->bytes, listing->size);
		kvfree(listing->bytes);
		listing->bytes = bytes;
		listing->room = room;
	}
	if (!record || !listing->bytes)
		return false;
	memcpy(listing->bytes + listing->size, record, size_of(record));
	listing->size += size_of(record);
	return true;
}

/* The records of all texts, and then of modules that have gone. Returns them for kvfree(), or NULL. */
void *elfsplit_list_records(struct elfsplit_view *view, size_t *size)
{
	const struct elfsplit_view_part *part;
	const struct saved_record *saved;
	struct listing listing = { };
	bool is_whole = true;

	mutex_lock(&elfsplit_views_mutex);
	list_for_each_entry(part, &view->parts, link) {
		struct elfsplit_record *record = record_of(part);

		is_whole = is_whole && append(&listing, record);
		kvfree(record);
	}
	list_for_each_entry(saved, &view->saved_records, link)
		is_whole = is_whole && append(&listing, saved->record);
	mutex_unlock(&elfsplit_views_mutex);

	if (!is_whole)
		kvfree(listing.bytes);
	*size = listing.size;
	return is_whole ? listing.bytes : NULL;
}
