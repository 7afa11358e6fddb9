/* SPDX-License-Identifier: GPL-2.0 */
/* Marks: the capabilities that are about one address. isolate_marks.c says what guards them. */
#ifndef ELFSPLIT_ISOLATE_MARKS_H
#define ELFSPLIT_ISOLATE_MARKS_H

#include <linux/hash.h>

#include "isolation.h"

struct elfsplit_mark {
	unsigned long address;
	u64 holder;
	/* A size, a type or a contract. */
	u64 detail;
	enum elfsplit_capability kind;
};

/* In place of a detail, or of a module's shared principal. */
#define ELFSPLIT_ANY	U64_MAX

#define ELFSPLIT_MARK_BITS	13

struct elfsplit_mark_link {
	/* Unused while its address is 0, and being filled while that is ELFSPLIT_CLAIMED. */
	struct elfsplit_mark mark;
	/* The type of a reference, and else ELFSPLIT_ANY: one comparison for the commonest check. */
	u64 reference;
	unsigned long version;
	struct elfsplit_mark_link *next;
};

/* No capability is granted for an error pointer. */
#define ELFSPLIT_CLAIMED	ULONG_MAX

extern struct elfsplit_mark_link *elfsplit_marks[1 << ELFSPLIT_MARK_BITS];

static __always_inline struct elfsplit_mark_link **elfsplit_marks_at(unsigned long address)
{
	return &elfsplit_marks[hash_32(address, ELFSPLIT_MARK_BITS)];
}

/* No chain is empty while a module is isolated. */
#define elfsplit_for_each_link(link, address)						\
	for (bool goes_on = (link = READ_ONCE(*elfsplit_marks_at(address)), true); goes_on;	\
	     goes_on = (link = READ_ONCE(link->next)))

/* Puts a mark in a link, unless that is in use. */
static __always_inline bool elfsplit_claim_link(struct elfsplit_mark_link *link, const struct elfsplit_mark *mark)
{
	unsigned long unused = 0;

	if (!arch_try_cmpxchg(&link->mark.address, &unused, ELFSPLIT_CLAIMED))
		return false;
	link->version++;
	/* Who sees any of the new mark sees the new version. */
	smp_wmb();
	link->mark.holder = mark->holder;
	link->mark.detail = mark->detail;
	link->mark.kind = mark->kind;
	link->reference = mark->kind == ELFSPLIT_REFERENCE ? mark->detail : ELFSPLIT_ANY;
	/* The address makes it count. */
	smp_store_release(&link->mark.address, mark->address);
	return true;
}

/* Of two who remove one mark at once, the later must not hit the link's next. */
static __always_inline void elfsplit_free_link(struct elfsplit_mark_link *link, unsigned long address)
{
	arch_cmpxchg(&link->mark.address, address, 0);
}

/* Copies the mark of a link, if it is the one that is wanted and has stayed so meanwhile. */
static __always_inline bool elfsplit_read_mark(const struct elfsplit_mark_link *link, unsigned long address,
					       enum elfsplit_capability kind, struct elfsplit_mark *mark)
{
	/* Both pair with elfsplit_claim_link(). */
	unsigned long version = smp_load_acquire(&link->version);

	if (smp_load_acquire(&link->mark.address) != address || link->mark.kind != kind)
		return false;
	*mark = (struct elfsplit_mark){ address, link->mark.holder, link->mark.detail, kind };
	/* The copy comes before the second look. */
	smp_rmb();
	return READ_ONCE(link->version) == version && address + 1 > 1;
}

int elfsplit_add_mark(struct elfsplit_mark *mark);
void elfsplit_remove_marks(unsigned long address, enum elfsplit_capability kind, u64 detail, u64 shared);
void elfsplit_remove_mark(const struct elfsplit_mark *mark);
void elfsplit_drop_marks(u64 shared);
void elfsplit_marks_init(void);
void elfsplit_marks_exit(void);

#define elfsplit_for_each_mark(mark, address, kind)						\
	for (const struct elfsplit_mark_link *link = READ_ONCE(*elfsplit_marks_at(address));	\
	     link; link = READ_ONCE(link->next))						\
		if (elfsplit_read_mark(link, address, kind, &(mark)))

#endif
