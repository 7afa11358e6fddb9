/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The common changes and checks of the running principal's REF capabilities, with no lock and no call.
 * Each returns false, and has done nothing, where isolate_verbs.c must do the work.
 */
#ifndef ELFSPLIT_ISOLATE_REFERENCES_H
#define ELFSPLIT_ISOLATE_REFERENCES_H

#include "isolate_marks.h"

/*
 * The link may be used anew between these reads. Then a mark at this address is being removed just now,
 * and the answer may be wrong, as for any use on one CPU of what another frees.
 */
static __always_inline bool elfsplit_is_reference(const struct elfsplit_mark_link *link, unsigned long address, u64 type)
{
	if (unlikely(link->mark.address != address))
		return false;
	smp_rmb();
	return likely(link->reference == type) && likely(link->mark.holder == elfsplit_running_principal());
}

/* That an unused link matches NULL does no harm: a check of NULL succeeds. */
static __always_inline bool elfsplit_has_reference(unsigned long address, u64 type)
{
	const struct elfsplit_mark_link *link;

	elfsplit_for_each_link(link, address) {
		if (elfsplit_is_reference(link, address, type))
			return true;
	}
	return false;
}

static __always_inline bool elfsplit_grant_reference(unsigned long address, u64 type)
{
	struct elfsplit_mark mark = { address, elfsplit_running_principal(), type, ELFSPLIT_REFERENCE };
	struct elfsplit_mark_link *link, *unused = NULL;

	/* Also what looks like the global principal in its lower half. */
	if (unlikely(address - 1 >= -MAX_ERRNO - 1UL) || unlikely((u32)mark.holder == U32_MAX))
		return false;
	elfsplit_for_each_link(link, address) {
		if (likely(!link->mark.address))
			unused = link;
		else if (unlikely(link->mark.address == address))
			return false;
	}
	return likely(unused) && elfsplit_claim_link(unused, &mark);
}

/* Only if the principal's is the one mark at this address. */
static __always_inline bool elfsplit_give_reference(unsigned long address, u64 type)
{
	struct elfsplit_mark_link *link, *other;

	elfsplit_for_each_link(link, address) {
		if (unlikely(link->mark.address != address))
			continue;
		for (other = link->next; unlikely(other); other = other->next) {
			if (other->mark.address == address)
				return false;
		}
		if (!elfsplit_is_reference(link, address, type))
			return false;
		elfsplit_free_link(link, address);
		return true;
	}
	return false;
}

#endif
