// SPDX-License-Identifier: GPL-2.0
/*
 * Capabilities that are about one address, in chains by that address.
 *
 * A link stays in its chain until elfsplit.ko goes, and is used again once its mark is removed.
 * Readers take no lock: they copy a mark, and skip it if its version has changed meanwhile.
 */

#include <linux/slab.h>

#include "isolation.h"

struct elfsplit_mark_bucket elfsplit_mark_buckets[1 << ELFSPLIT_MARK_BITS];

#define for_each_bucket(bucket) \
	for (bucket = elfsplit_mark_buckets; bucket < elfsplit_mark_buckets + BIT(ELFSPLIT_MARK_BITS); bucket++)

static void remove(struct elfsplit_mark_link *link)
{
	WRITE_ONCE(link->mark.address, 0);
	/* Who sees the new version sees the mark gone, and who sees a later mark sees the version. */
	smp_store_release(&link->version, link->version + 1);
	smp_wmb();
}

/* Whether a new mark is that one again, perhaps with another size or type. */
static bool is_same(const struct elfsplit_mark *old, const struct elfsplit_mark *new)
{
	if (old->address != new->address || old->kind != new->kind)
		return false;
	if (new->kind == ELFSPLIT_NAME)
		return elfsplit_shared_of(old->holder) == elfsplit_shared_of(new->holder);
	return old->holder == new->holder &&
	       (old->detail == new->detail || new->kind == ELFSPLIT_MEMORY || new->kind == ELFSPLIT_SLOT);
}

/* A name that is taken stays with its principal, and the mark then says which that is. */
int elfsplit_add_mark(struct elfsplit_mark *mark)
{
	struct elfsplit_mark_bucket *bucket = elfsplit_bucket_of(mark->address);
	struct elfsplit_mark_link *link, *unused = NULL;
	unsigned long flags;

	local_irq_save(flags);
	arch_spin_lock(&bucket->lock);
	for (link = bucket->first; link && !is_same(&link->mark, mark); link = link->next) {
		if (!link->mark.address)
			unused = link;
	}
	if (link) {
		WRITE_ONCE(link->mark.detail, mark->detail);
		mark->holder = link->mark.holder;
	} else if (unused) {
		link = unused;
		link->mark.holder = mark->holder;
		link->mark.detail = mark->detail;
		link->mark.kind = mark->kind;
		/* The address makes it count. */
		smp_store_release(&link->mark.address, mark->address);
	} else {
		link = kmalloc(sizeof(*link), GFP_ATOMIC | __GFP_NOWARN);
		if (link) {
			*link = (struct elfsplit_mark_link){ .mark = *mark, .next = bucket->first };
			/* Readers must see it whole. */
			smp_store_release(&bucket->first, link);
		}
	}
	arch_spin_unlock(&bucket->lock);
	local_irq_restore(flags);
	return link ? 0 : -ENOMEM;
}

void elfsplit_remove_marks(unsigned long address, enum elfsplit_capability kind, u64 detail, u64 shared)
{
	struct elfsplit_mark_bucket *bucket = elfsplit_bucket_of(address);
	struct elfsplit_mark_link *link;
	unsigned long flags;

	local_irq_save(flags);
	arch_spin_lock(&bucket->lock);
	for (link = bucket->first; link; link = link->next) {
		if (link->mark.address == address && link->mark.kind == kind &&
		    (detail == ELFSPLIT_ANY || detail == link->mark.detail) &&
		    (shared == ELFSPLIT_ANY || shared == elfsplit_shared_of(link->mark.holder)))
			remove(link);
	}
	arch_spin_unlock(&bucket->lock);
	local_irq_restore(flags);
}

/* That of its holder alone. */
void elfsplit_remove_mark(const struct elfsplit_mark *mark)
{
	struct elfsplit_mark_bucket *bucket = elfsplit_bucket_of(mark->address);
	struct elfsplit_mark_link *link;
	unsigned long flags;

	local_irq_save(flags);
	arch_spin_lock(&bucket->lock);
	for (link = bucket->first; link; link = link->next) {
		if (is_same(&link->mark, mark))
			remove(link);
	}
	arch_spin_unlock(&bucket->lock);
	local_irq_restore(flags);
}

/* All of one module. */
void elfsplit_drop_marks(u64 shared)
{
	struct elfsplit_mark_link *link;
	struct elfsplit_mark_bucket *bucket;

	for_each_bucket(bucket) {
		local_irq_disable();
		arch_spin_lock(&bucket->lock);
		for (link = bucket->first; link; link = link->next) {
			if (elfsplit_shared_of(link->mark.holder) == shared)
				remove(link);
		}
		arch_spin_unlock(&bucket->lock);
		local_irq_enable();
	}
}

void elfsplit_marks_exit(void)
{
	struct elfsplit_mark_link *link;
	struct elfsplit_mark_bucket *bucket;

	for_each_bucket(bucket) {
		while ((link = bucket->first)) {
			bucket->first = link->next;
			kfree(link);
		}
	}
}
