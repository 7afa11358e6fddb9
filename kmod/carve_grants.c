// SPDX-License-Identifier: GPL-2.0
/*
 * Which addresses a program may name. Each pointer that it gets during a call is noted with its origin.
 * For each operand of the moved code, the module lists the origins that it can be computed from.
 */

#include "carving.h"

#define MAX_GRANTS	(1 << 18)
/* How far back a new grant is compared. A second copy only costs room. */
#define RECENT		16

#define chain_of(call, origin) (&(call)->chains[((origin) ^ (origin) >> 30) % ELFSPLIT_GRANT_CHAINS])

/* The newest first. Links count from 1. */
#define for_each_grant(grant, call, from)						\
	for (u32 link = *chain_of(call, from); link && (grant = &(call)->grants[link - 1]);	\
	     link = grant->next)								\
		if (grant->origin == (from))

int elfsplit_grant(struct elfsplit_upcall *call, u32 origin, unsigned long pointer)
{
	struct elfsplit_grant *grant;
	unsigned int seen = 0;

	if (!elfsplit_is_pointer(pointer))
		return 0;
	for_each_grant(grant, call, origin) {
		if (grant->pointer == pointer) {
			/* The memory may be another object's by now. */
			grant->object.size = 0;
			return 0;
		}
		if (++seen == RECENT)
			break;
	}
	if (call->grant_count == MAX_GRANTS)
		return elfsplit_refuse(call, "it has got too many pointers", 0);
	grant = elfsplit_make_room(call->grants, &call->grant_room, call->grant_count, 1, sizeof(*grant));
	if (!grant)
		return elfsplit_refuse(call, "memory is short", 0);
	call->grants = grant;
	grant[call->grant_count++] = (struct elfsplit_grant){ pointer, origin, *chain_of(call, origin) };
	*chain_of(call, origin) = call->grant_count;
	return 0;
}

static bool is_in_grant(struct elfsplit_upcall *call, struct elfsplit_grant *grant, unsigned long start,
			unsigned long size)
{
	if (!grant->object.size)
		grant->object = elfsplit_object_at(call, grant->pointer);
	return elfsplit_is_within(grant->object, start, size);
}

/* Only the kernel knows the size of an import. */
static bool is_in_place(struct elfsplit_upcall *call, struct elfsplit_place place, unsigned long start,
			unsigned long size)
{
	return place.start && elfsplit_is_within(place.size ? place : elfsplit_object_at(call, place.start), start, size);
}

static bool is_anywhere(struct elfsplit_upcall *call, unsigned long start, unsigned long size)
{
	const struct elfsplit_carved *carved = call->carved;
	u32 i;

	if (elfsplit_is_within((struct elfsplit_place){ (unsigned long)call->mirror->words, ELFSPLIT_STACK_SIZE }, start, size))
		return true;
	/* Most are just after a pointer, whose object is then the only one to look up. */
	for (i = call->grant_count; i--;) {
		if (start - call->grants[i].pointer < PAGE_SIZE &&
		    ((!size && start == call->grants[i].pointer) || is_in_grant(call, &call->grants[i], start, size)))
			return true;
	}
	for (i = 0; start >= __START_KERNEL_map && i < carved->carving->place_count; i++) {
		if ((carved->places[i].size || start - carved->places[i].start < SZ_64K) &&
		    is_in_place(call, carved->places[i], start, size))
			return true;
	}
	for (i = call->grant_count; i--;) {
		if (is_in_grant(call, &call->grants[i], start, size))
			return true;
	}
	return false;
}

/* Whether a pointer lies in any object that the call has. */
bool elfsplit_is_known(struct elfsplit_upcall *call, unsigned long pointer)
{
	return is_anywhere(call, pointer, 0);
}

/*
 * Whether an operand can be this address. At a fixed distance from its origin it is what the original
 * code would use. Any other, and a range whose size the program gives, must lie in the origin's object.
 */
bool elfsplit_reaches(struct elfsplit_upcall *call, u32 operand, unsigned long start, unsigned long size,
		      bool is_range)
{
	const struct elfsplit_carved *carved = call->carved;
	const struct elfsplit_source *source;
	struct elfsplit_grant *grant;

	for (source = &carved->sources[carved->operands[operand]]; source->origin; source++) {
		bool is_fixed = source->offset != ELFSPLIT_ANY_OFFSET;
		unsigned long base = start - source->offset;

		if (source->origin >= ELFSPLIT_FROM_PLACE) {
			struct elfsplit_place place = carved->places[source->origin - ELFSPLIT_FROM_PLACE];

			if (place.start && (!is_fixed || place.start == base) &&
			    ((is_fixed && !is_range) || is_in_place(call, place, start, size)))
				return true;
		} else if (source->origin == ELFSPLIT_FROM_STACK) {
			if (size <= ELFSPLIT_STACK_SIZE && start - (unsigned long)call->mirror->words <= ELFSPLIT_STACK_SIZE - size)
				return true;
		} else if (source->origin == ELFSPLIT_FROM_ANYWHERE) {
			if (is_anywhere(call, start, size))
				return true;
		} else {
			for_each_grant(grant, call, source->origin) {
				if ((!is_fixed || grant->pointer == base) &&
				    ((is_fixed && !is_range) || is_in_grant(call, grant, start, size)))
					return true;
			}
		}
	}
	return false;
}

/* Whether the program may store, pass or return this as an operand: a number, or a pointer that it has. */
bool elfsplit_may_give(struct elfsplit_upcall *call, u32 operand, unsigned long value)
{
	return !elfsplit_is_pointer(value) || elfsplit_reaches(call, operand, value, 0, false) ||
	       !elfsplit_is_mapped(value);
}
