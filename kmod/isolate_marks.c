// SPDX-License-Identifier: GPL-2.0
/*
 * Capabilities that are about one address, in chains by that address.
 *
 * A link stays in its chain until elfsplit.ko goes, and is used again once its mark is removed.
 * Readers take no lock: they copy a mark, and skip it if its version has changed meanwhile. Nor do
 * those who remove a mark, or add a reference, of which a second copy does no harm.
 */

#include <linux/slab.h>

#include "isolate_marks.h"

#define LOCKS 256

struct elfsplit_mark_link *elfsplit_marks[1 << ELFSPLIT_MARK_BITS];
/* What a chain has before its first link. */
static struct elfsplit_mark_link placeholder = { .mark.address = ELFSPLIT_CLAIMED, .reference = ELFSPLIT_ANY };
/* Taken with interrupts off, to add to a chain. A page's lock in isolate_rights.c comes first. */
static arch_spinlock_t locks[LOCKS];

/* Whether a new mark is that one again, perhaps with another size or type. */
static bool is_same(const struct elfsplit_mark *old, const struct elfsplit_mark *new)
{
	if (new->kind == ELFSPLIT_NAME)
		return elfsplit_shared_of(old->holder) == elfsplit_shared_of(new->holder);
	return old->holder == new->holder &&
	       (old->detail == new->detail || new->kind == ELFSPLIT_MEMORY || new->kind == ELFSPLIT_SLOT);
}

/* A new link goes last, so that a mark which lasts is not pushed back by those that come and go. */
static int add_to_chain(struct elfsplit_mark_link **end, const struct elfsplit_mark *mark)
{
	struct elfsplit_mark_link *link;

	for (; (link = *end) && link != &placeholder; end = &link->next) {
		if (!READ_ONCE(link->mark.address) && elfsplit_claim_link(link, mark))
			return 0;
	}
	link = kzalloc(sizeof(*link), GFP_ATOMIC | __GFP_NOWARN);
	if (!link)
		return -ENOMEM;
	elfsplit_claim_link(link, mark);
	/* Readers must see it whole. */
	smp_store_release(end, link);
	return 0;
}

/* A name that is taken stays with its principal, and the mark then says which that is. */
int elfsplit_add_mark(struct elfsplit_mark *mark)
{
	struct elfsplit_mark_link **chain = elfsplit_marks_at(mark->address), *link;
	arch_spinlock_t *lock = &locks[(chain - elfsplit_marks) % LOCKS];
	struct elfsplit_mark old;
	unsigned long flags;
	int err = 0;

	local_irq_save(flags);
	arch_spin_lock(lock);
	for (link = *chain; link; link = link->next) {
		if (elfsplit_read_mark(link, mark->address, mark->kind, &old) && is_same(&old, mark))
			break;
	}
	if (!link || old.detail != mark->detail)
		err = add_to_chain(chain, mark);
	else
		mark->holder = old.holder;
	/* In this order, a reader finds the one or the other. */
	if (link && old.detail != mark->detail)
		elfsplit_free_link(link, mark->address);
	arch_spin_unlock(lock);
	local_irq_restore(flags);
	return err;
}

void elfsplit_remove_marks(unsigned long address, enum elfsplit_capability kind, u64 detail, u64 shared)
{
	struct elfsplit_mark_link *link;
	struct elfsplit_mark mark;

	elfsplit_for_each_link(link, address) {
		if (elfsplit_read_mark(link, address, kind, &mark) &&
		    (detail == ELFSPLIT_ANY || detail == mark.detail) &&
		    (shared == ELFSPLIT_ANY || shared == elfsplit_shared_of(mark.holder)))
			elfsplit_free_link(link, address);
	}
}

/* That of its holder alone. */
void elfsplit_remove_mark(const struct elfsplit_mark *mark)
{
	struct elfsplit_mark_link *link;
	struct elfsplit_mark old;

	elfsplit_for_each_link(link, mark->address) {
		if (elfsplit_read_mark(link, mark->address, mark->kind, &old) && is_same(&old, mark))
			elfsplit_free_link(link, mark->address);
	}
}

/* All of one module. */
void elfsplit_drop_marks(u64 shared)
{
	struct elfsplit_mark_link *link;
	struct elfsplit_mark mark;
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(elfsplit_marks); i++) {
		for (link = READ_ONCE(elfsplit_marks[i]); link; link = READ_ONCE(link->next)) {
			if (elfsplit_read_mark(link, READ_ONCE(link->mark.address), READ_ONCE(link->mark.kind),
					       &mark) && elfsplit_shared_of(mark.holder) == shared)
				elfsplit_free_link(link, mark.address);
		}
	}
}

/* The caller holds elfsplit_modules_mutex. */
void elfsplit_marks_init(void)
{
	if (!elfsplit_marks[0])
		memset_p((void **)elfsplit_marks, &placeholder, ARRAY_SIZE(elfsplit_marks));
}

void elfsplit_marks_exit(void)
{
	struct elfsplit_mark_link *link;
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(elfsplit_marks); i++) {
		while ((link = elfsplit_marks[i]) && link != &placeholder) {
			elfsplit_marks[i] = link->next;
			kfree(link);
		}
	}
}
