// SPDX-License-Identifier: GPL-2.0
/*
 * What each verb does to each capability, for the running principal. All return 0, -EPERM if it
 * lacks something, or another error.
 */

#include "isolate_references.h"

/* Whether the principal must have the capability, all lose it, and one gets it. */
#define NEEDS(verb)	(BIT(verb) & (BIT(ELFSPLIT_CHECK) | BIT(ELFSPLIT_GIVE) | BIT(ELFSPLIT_SHARE)))
#define REVOKES(verb)	(BIT(verb) & (BIT(ELFSPLIT_TAKE) | BIT(ELFSPLIT_GIVE) | BIT(ELFSPLIT_REVOKE)))
#define GRANTS(verb)	(BIT(verb) & (BIT(ELFSPLIT_GRANT) | BIT(ELFSPLIT_TAKE) | BIT(ELFSPLIT_SHARE)))

static u64 receiver(enum elfsplit_verb verb)
{
	return verb == ELFSPLIT_SHARE ? elfsplit_shared_of(elfsplit_running_principal()) : elfsplit_holder_for(elfsplit_running_principal());
}

static int add_mark(u64 holder, enum elfsplit_capability kind, unsigned long address, u64 detail)
{
	struct elfsplit_mark mark = { .address = address, .holder = holder, .detail = detail, .kind = kind };

	return elfsplit_add_mark(&mark);
}

/* Whether the principal may hand the kernel this pointer as a function of that type. */
bool elfsplit_may_pass(unsigned long function, u32 type)
{
	struct elfsplit_mark mark;

	elfsplit_for_each_mark(mark, function, ELFSPLIT_CALL) {
		const struct elfsplit_contract *contract = (void *)mark.detail;

		if (elfsplit_acts_for(elfsplit_running_principal(), mark.holder) && contract && type && contract->type == type)
			return true;
	}
	return !function;
}

/* A name that is new makes a new instance. Returns 0 without memory for that. */
u64 elfsplit_principal_named(struct elfsplit_isolated *isolated, unsigned long name)
{
	/* Over all modules, so that no two instances have one tag. */
	static atomic64_t made;
	struct elfsplit_mark mark;

	if (!name)
		return isolated->shared;
	elfsplit_for_each_mark(mark, name, ELFSPLIT_NAME) {
		if (elfsplit_shared_of(mark.holder) == isolated->shared)
			return mark.holder;
	}
	mark = (struct elfsplit_mark){ .address = name, .kind = ELFSPLIT_NAME };
	mark.holder = isolated->shared + 1 + atomic64_fetch_inc(&made) % (ELFSPLIT_GLOBAL - 1);
	atomic64_inc(&isolated->instances);
	return elfsplit_add_mark(&mark) ? 0 : mark.holder;
}

static int lend(enum elfsplit_capability capability, unsigned long address, u64 detail)
{
	struct elfsplit_entry *entry = elfsplit_thread()->entry;

	if (elfsplit_has_loan(capability, address, detail))
		return 0;
	if (!entry || entry->loan_count == ARRAY_SIZE(entry->loans))
		return -ENOSPC;
	entry->loans[entry->loan_count++] = (struct elfsplit_loan){ address, detail, capability };
	return 0;
}

static __always_inline int on_range(const struct elfsplit_call *call, enum elfsplit_verb verb,
				    unsigned long start, unsigned long size, bool with_slots)
{
	if (size > ELFSPLIT_MAX_BYTES)
		return NEEDS(verb) ? -EPERM : -E2BIG;
	if (verb == ELFSPLIT_CHECK)
		return elfsplit_may_write(start, size, with_slots, (unsigned long)call->stack) ? 0 : -EPERM;
	/* Frames and loans are not the principal's to pass on. */
	if (NEEDS(verb) && !elfsplit_has_range(elfsplit_running_principal(), start, size, with_slots))
		return -EPERM;
	if (start < PAGE_OFFSET || start + size < start)
		return size ? -EFAULT : 0;
	if (verb == ELFSPLIT_LEND)
		return lend(ELFSPLIT_WRITE, start, size);
	if (REVOKES(verb))
		elfsplit_revoke_range(start, size);
	return GRANTS(verb) ? elfsplit_grant_range(receiver(verb), start, size) : 0;
}

/* Whoever frees it will know of this size only, so the bytes beyond it go now. */
static int drop_memory(unsigned long start, unsigned long size)
{
	u64 principal = elfsplit_running_principal();
	unsigned long extent = elfsplit_extent_for(principal, start);

	if (extent < max(size, 1UL))
		return -EPERM;
	elfsplit_drop_extent(principal, start);
	elfsplit_revoke_range(start + size, extent - size);
	return 0;
}

static noinline int on_memory(const struct elfsplit_call *call, enum elfsplit_verb verb,
			      unsigned long start, unsigned long size)
{
	if (start == (unsigned long)ZERO_SIZE_PTR)
		return 0;
	if (verb == ELFSPLIT_DROP)
		return drop_memory(start, size);
	if (NEEDS(verb)) {
		unsigned long extent = elfsplit_extent_for(elfsplit_running_principal(), start);

		/* What it has passed on in part, it may not free. */
		if (!extent || size > extent || !elfsplit_has_range(elfsplit_running_principal(), start, extent, true))
			return -EPERM;
		size = extent;
	}
	if (verb == ELFSPLIT_CHECK)
		return 0;
	if (REVOKES(verb)) {
		unsigned long largest = elfsplit_revoke_extent(start);

		size = verb == ELFSPLIT_REVOKE ? max(size, largest) : size;
	}
	return on_range(call, verb == ELFSPLIT_GIVE ? ELFSPLIT_REVOKE : verb, start, size, true) ?:
	       GRANTS(verb) ? elfsplit_set_extent(receiver(verb), start, size) : 0;
}

static noinline int on_per_cpu(const struct elfsplit_call *call, enum elfsplit_verb verb,
				unsigned long start, unsigned long size)
{
	int cpu, err = 0;

	if (verb == ELFSPLIT_LEND)
		return size > ELFSPLIT_MAX_BYTES ? -E2BIG : lend(ELFSPLIT_PER_CPU, start, size);
	for_each_possible_cpu(cpu)
		err = err ?: on_range(call, verb, start + per_cpu_offset(cpu), size, true);
	return err;
}

static bool has_mark(u64 holder, enum elfsplit_capability kind, unsigned long address, u64 detail)
{
	struct elfsplit_mark mark;

	elfsplit_for_each_mark(mark, address, kind) {
		if (mark.detail == detail && elfsplit_acts_for(holder, mark.holder))
			return true;
	}
	return false;
}

static noinline int on_reference(enum elfsplit_verb verb, unsigned long address, u64 type)
{
	if (verb == ELFSPLIT_GRANT && elfsplit_grant_reference(address, type))
		return 0;
	if (verb == ELFSPLIT_LEND)
		return lend(ELFSPLIT_REFERENCE, address, type);
	if (verb == ELFSPLIT_DROP)
		elfsplit_remove_mark(&(struct elfsplit_mark){ address, receiver(verb), type, ELFSPLIT_REFERENCE });
	if (NEEDS(verb) && !has_mark(elfsplit_running_principal(), ELFSPLIT_REFERENCE, address, type) &&
	    (verb != ELFSPLIT_CHECK || !elfsplit_has_loan(ELFSPLIT_REFERENCE, address, type)))
		return -EPERM;
	if (REVOKES(verb))
		elfsplit_remove_marks(address, ELFSPLIT_REFERENCE, type, ELFSPLIT_ANY);
	/* An instance needs no copy of what is shared. Each would lengthen the same chain. */
	else if (GRANTS(verb) && has_mark(receiver(verb), ELFSPLIT_REFERENCE, address, type))
		return 0;
	return GRANTS(verb) ? add_mark(receiver(verb), ELFSPLIT_REFERENCE, address, type) : 0;
}

/* A module's instances have the same code, so what one may call, all may. */
static noinline int on_function(enum elfsplit_verb verb, unsigned long function, u64 detail)
{
	u64 shared = elfsplit_shared_of(elfsplit_running_principal());

	if (NEEDS(verb))
		return elfsplit_may_pass(function, detail) ? 0 : -EPERM;
	if (verb == ELFSPLIT_REVOKE)
		elfsplit_remove_marks(function, ELFSPLIT_CALL, ELFSPLIT_ANY, shared);
	else if (!has_mark(shared, ELFSPLIT_CALL, function, detail))
		return add_mark(shared, ELFSPLIT_CALL, function, detail);
	return 0;
}

static noinline int on_slot(const struct elfsplit_call *call, enum elfsplit_verb verb,
			    unsigned long address, u32 type)
{
	int err = 0;

	if (!IS_ALIGNED(address, 8))
		return -EFAULT;
	if (verb != ELFSPLIT_CHECK)
		err = on_range(call, verb, address, 8, true);
	/* The guard comes first, so that no later store slips past the look at the value. */
	err = err ?: elfsplit_guard_slot(address, type);
	return err ?: NEEDS(verb) && !elfsplit_may_pass(elfsplit_load(address, 8), type) ? -EPERM : 0;
}

static noinline int on_name(enum elfsplit_verb verb, unsigned long name)
{
	if (NEEDS(verb) && !has_mark(elfsplit_running_principal(), ELFSPLIT_NAME, name, 0))
		return -EPERM;
	if (verb == ELFSPLIT_CHECK)
		return 0;
	elfsplit_remove_marks(name, ELFSPLIT_NAME, ELFSPLIT_ANY, elfsplit_shared_of(elfsplit_running_principal()));
	return GRANTS(verb) ? add_mark(receiver(verb), ELFSPLIT_NAME, name, 0) : 0;
}

int elfsplit_apply(const struct elfsplit_call *call, u8 code, unsigned long subject, u64 detail)
{
	enum elfsplit_capability capability = code % 8;
	enum elfsplit_verb verb = code / 8 % 8;

	/* No object: nothing passes. To the kernel NULL means "none", or it faults. */
	if (!subject || (IS_ERR_VALUE(subject) && !NEEDS(verb)))
		return 0;
	if (capability <= ELFSPLIT_OBJECT)
		return on_range(call, verb, subject, detail, capability == ELFSPLIT_OBJECT);
	switch (capability) {
	case ELFSPLIT_REFERENCE:
		return on_reference(verb, subject, detail);
	case ELFSPLIT_MEMORY:
		return on_memory(call, verb, subject, detail);
	case ELFSPLIT_PER_CPU:
		return on_per_cpu(call, verb, subject, detail);
	case ELFSPLIT_CALL:
		return on_function(verb, subject, detail);
	case ELFSPLIT_SLOT:
		return on_slot(call, verb, subject, detail);
	default:
		return on_name(verb, subject);
	}
}
