// SPDX-License-Identifier: GPL-2.0
/* Runs the programs that annotations were compiled to. */

#include <linux/slab.h>

#include "isolation.h"

/* A loop's bound may come from memory that the module can write. */
#define MAX_ROUNDS (1 << 20)

static __cold noinline void refuse(const struct elfsplit_call *call, const struct elfsplit_op *op,
				   unsigned long subject, int err)
{
	static const char *const capabilities[] = {
		"write", "object", "memory", "percpu", "ref", "call", "slot", "name"
	};
	const char *place = elfsplit_at(op, place);
	const char *name = elfsplit_at(call->contract, name), *capability = capabilities[op->code % 8];
	const struct elfsplit_entry *entry = elfsplit_thread()->entry;
	unsigned long ip = call->stack[-1];

	/* What a failed entry still has goes back. What it lacks is no news. */
	if (entry && call == &entry->call && entry->has_failed)
		return;
	if (err != -EPERM)
		elfsplit_deny(ELFSPLIT_CHECK_CONTRACT, ip, call->contract, "%s: %s fails with %pe", name,
			      place, ERR_PTR(err));
	else if (op->code == ELFSPLIT_REQUIRE)
		elfsplit_deny(ELFSPLIT_CHECK_CONTRACT, ip, call->contract, "%s: the condition at %s is false",
			      name, place);
	else if (op->code % 8 == ELFSPLIT_CALL || op->code % 8 == ELFSPLIT_SLOT)
		elfsplit_deny(ELFSPLIT_CHECK_CALL, ip, call->contract, "%s: %ps is not the function that %s asks for",
			      name, (void *)(op->code % 8 == ELFSPLIT_SLOT ? elfsplit_load(subject, 8) : subject),
			      place);
	else
		elfsplit_deny(ELFSPLIT_CHECK_CONTRACT, ip, call->contract, "%s: it lacks %s(%p) for %s", name,
			      capability, (void *)subject, place);
}

static u64 stack_argument(const struct elfsplit_call *call, unsigned long word)
{
	return elfsplit_load((unsigned long)(call->stack + word), 8);
}

/* The size of what the kernel has got from kmalloc() or vmalloc(), which ends at a guard page. */
static noinline unsigned long allocated(const void *start)
{
	unsigned long size = 0;

	if (!is_vmalloc_addr(start))
		return virt_addr_valid(start) ? ksize(start) : 0;
	while (PAGE_ALIGNED(start) && size <= ELFSPLIT_MAX_BYTES && vmalloc_to_page(start + size))
		size += PAGE_SIZE;
	return size;
}

static __always_inline u64 compute(const struct elfsplit_call *call, u8 code, u64 a, u64 b)
{
	switch (code) {
	case ELFSPLIT_ADD:
		return a + b;
	case ELFSPLIT_SUBTRACT:
		return a - b;
	case ELFSPLIT_MULTIPLY:
		return a * b;
	case ELFSPLIT_DIVIDE:
		return b ? a / b : 0;
	case ELFSPLIT_AND:
		return a & b;
	case ELFSPLIT_OR:
		return a | b;
	case ELFSPLIT_XOR:
		return a ^ b;
	case ELFSPLIT_SHIFT_LEFT:
		return a << b % 64;
	case ELFSPLIT_SHIFT_RIGHT:
		return a >> b % 64;
	case ELFSPLIT_LESS:
		return (s64)a < (s64)b;
	case ELFSPLIT_BELOW:
		return a < b;
	case ELFSPLIT_EQUAL:
		return a == b;
	case ELFSPLIT_EXTEND_SIGN:
		return sign_extend64(a, (b - 1) % 64);
	case ELFSPLIT_STACK_ARGUMENT:
		return stack_argument(call, a);
	case ELFSPLIT_STRING_LENGTH:
		return elfsplit_string_length(a);
	case ELFSPLIT_PAGE_ADDRESS:
		return elfsplit_page_address(a);
	case ELFSPLIT_EXTENT:
		return b ? allocated((void *)a) : elfsplit_extent_for(elfsplit_running_principal(), a);
	case ELFSPLIT_FORMATTED:
		return elfsplit_formatted(call, a, b);
	case ELFSPLIT_SCANNED:
		return elfsplit_scanned(a, b);
	default:
		return a < ELFSPLIT_RESULT ? call->registers[a] : stack_argument(call, a - ELFSPLIT_RESULT);
	}
}

static int change_principal(const struct elfsplit_call *call, u8 code, unsigned long subject)
{
	struct elfsplit_isolated *isolated = *call->contract->state;
	u64 principal = isolated->shared | ELFSPLIT_GLOBAL;

	if (code == ELFSPLIT_PRINCIPAL_NAMED)
		principal = elfsplit_principal_named(isolated, subject);
	else if (code == ELFSPLIT_PRINCIPAL_OWNING)
		principal = elfsplit_owner_of(isolated->shared, subject);
	if (!principal)
		return -ENOMEM;
	elfsplit_set_principal(principal);
	return 0;
}

/* Any operation but a jump. */
static __always_inline int perform(struct elfsplit_call *call, const struct elfsplit_op *op, u64 a, u64 b)
{
	u8 code = op->code;

	/* The kernel is built without jump tables, so the commonest come first. */
	if (code == ELFSPLIT_LOAD)
		call->registers[op->to] = elfsplit_load(a, b);
	else if (code >= ELFSPLIT_FIRST_VERB)
		return elfsplit_apply(call, code, a, b);
	else if (code >= ELFSPLIT_PRINCIPAL_NAMED)
		return change_principal(call, code, a);
	else if (code == ELFSPLIT_REQUIRE)
		return a ? 0 : -EPERM;
	else
		call->registers[op->to] = compute(call, code, a, b);
	return 0;
}

static __always_inline int run(struct elfsplit_call *call, const struct elfsplit_op *op, bool is_one)
{
	u64 *registers = call->registers;
	unsigned int rounds = 0;

	/* The tables' locks are not for NMIs. */
	if (unlikely(in_nmi()))
		return 0;
	registers[ELFSPLIT_ZERO] = 0;
	do {
		u64 a = registers[op->left] + op->offset, b = registers[op->right] + op->constant;
		int err = 0;

		if (is_one || op->code != ELFSPLIT_JUMP_IF_ZERO)
			err = perform(call, op, a, b);
		else if (!a && ((s64)b > 0 || ++rounds < MAX_ROUNDS))
			op += (s64)b - 1;
		else if (!a)
			err = -ELOOP;
		if (unlikely(err)) {
			if (!call->contract)
				return err;
			refuse(call, op, a, err);
		}
	} while (!is_one && (++op)->code != ELFSPLIT_END);
	return 0;
}

/* From this operation to the end. Only the program of a load, which has no contract, returns its errors. */
int elfsplit_run(struct elfsplit_call *call, const struct elfsplit_op *op)
{
	return run(call, op, false);
}

/* For compiled code, which has its own jumps. */
void elfsplit_run_one(struct elfsplit_call *call, const struct elfsplit_op *op)
{
	run(call, op, true);
}
