// SPDX-License-Identifier: GPL-2.0
/*
 * What compiled contracts call; see docs/isolate-format.md. Each routine does the common case of its
 * operation, and leaves any other to the interpreter, which has the whole rule and the messages.
 */

#include <asm/ibt.h>

#include "isolate_lines.h"
#include "isolate_references.h"

/* The format gives a stub's frame this size. It is a struct elfsplit_call from the registers on. */
#define STUB_FRAME_SIZE 240
static_assert(ELFSPLIT_CALL_SIZE - ELFSPLIT_CALL_REGISTERS == STUB_FRAME_SIZE);

/* The stub's frame lies just above the return address of the routine that has this in its body. */
#define FRAME __builtin_dwarf_cfa()
#ifdef __CHECKER__
void *__builtin_dwarf_cfa(void);
#endif

/*
 * Not cloned, since a part that the compiler split off would have another FRAME. Stubs call these
 * directly, so objtool is told that they need no ENDBR.
 */
#define ROUTINE(result, name, ...)							\
	asm(".pushsection .discard.noendbr; .long __elfsplit_" #name "; .popsection");	\
	__noendbr result __elfsplit_##name(__VA_ARGS__);				\
	__noendbr noinline __noclone result __elfsplit_##name(__VA_ARGS__)

#define OPERATION(name) ROUTINE(void, name, unsigned long a, unsigned long b, const struct elfsplit_op *op)

#define VERB(name, quickly)				\
	OPERATION(name)					\
	{						\
		if (unlikely(!(quickly)))		\
			step(FRAME, op);		\
	}

static __always_inline struct elfsplit_call *call_of(void *frame, const struct elfsplit_op *op)
{
	struct elfsplit_call *call = frame - ELFSPLIT_CALL_REGISTERS;

	call->contract = (const void *)op - op->contract;
	call->stack = frame + STUB_FRAME_SIZE + sizeof(long);
	return call;
}

static noinline void step(void *frame, const struct elfsplit_op *op)
{
	elfsplit_run_one(call_of(frame, op), op);
}

/* This may do more than the stub meant, which that then does once more. */
static noinline void step_members(void *frame, const struct elfsplit_op *op)
{
	static_assert(ELFSPLIT_WRITE / 2 == ELFSPLIT_OBJECT / 2);
	do
		step(frame, op++);
	while (op->code / 2 == op[-1].code / 2 && op->left == op[-1].left);
}

OPERATION(step)
{
	step(FRAME, op);
}

OPERATION(resume)
{
	elfsplit_run(call_of(FRAME, op), op);
}

#define LOAD(size) ROUTINE(u64, load_##size, unsigned long address) { return elfsplit_load(address, size); }

LOAD(1)
LOAD(2)
LOAD(4)
LOAD(8)

ROUTINE(u64, page_address, unsigned long page)
{
	return elfsplit_page_address(page);
}

static __always_inline bool take_memory(unsigned long start, unsigned long size)
{
	if (!elfsplit_is_lines(start, size))
		return false;
	elfsplit_revoke_extent(start);
	return elfsplit_revoke_quickly(start, size) && elfsplit_grant_quickly(elfsplit_running_principal(), start, size, true);
}

/* Apart, so that the check of a buffer has all registers. */
static noinline void check_few_bytes(unsigned long start, unsigned long size, const struct elfsplit_op *op, void *frame)
{
	if (!elfsplit_has_few_bytes(elfsplit_running_principal(), start, size))
		step(frame, op);
}

OPERATION(check_range)
{
	if (unlikely(!elfsplit_has_quickly(elfsplit_running_principal(), a, b)))
		check_few_bytes(a, b, op, FRAME);
}

VERB(grant_range, elfsplit_grant_quickly(elfsplit_running_principal(), a, b, false))
VERB(revoke_range, elfsplit_revoke_quickly(a, b))
VERB(grant_memory, elfsplit_grant_quickly(elfsplit_running_principal(), a, b, true))
VERB(take_memory, take_memory(a, b))
VERB(give_memory, elfsplit_give_quickly(elfsplit_running_principal(), a, b))
VERB(drop_memory, elfsplit_drop_quickly(elfsplit_running_principal(), a, b))
VERB(check_ref, elfsplit_has_reference(a, b))
VERB(grant_ref, elfsplit_grant_reference(a, b))
VERB(give_ref, elfsplit_give_reference(a, b))

/* Several operations on members of one structure, which follow each other from op on. */
#define MEMBERS(name, quickly)									\
	ROUTINE(void, name, unsigned long start, u64 a, const struct elfsplit_op *op, u64 b, u64 c, u64 d)	\
	{											\
		if (unlikely(!(quickly)))							\
			step_members(FRAME, op);						\
	}

MEMBERS(grant_members, elfsplit_grant_members(elfsplit_running_principal(), start, a, b, c, d))
MEMBERS(revoke_members, elfsplit_revoke_members(start, a, b, c, d))
