// SPDX-License-Identifier: GPL-2.0
/* The stores that the quick check in isolate_write.S has not let pass. */

#include "isolate_marks.h"

/* The bits above a store's size. The rewriter's isolate/stores.rs has the same. */
#define PER_CPU		BIT(16)
#define MAY_FAULT	BIT(17)
#define REPEATS		BIT(18)
#define FILLS		BIT(19)
#define COUNTS_BITS	BIT(20)
#define BIT_REGISTER(how) ((how) >> 24 & 15)

enum { RAX, RCX, RSP = 4, RBP, R11 = 11 };

static bool overlaps(unsigned long start, unsigned long size, unsigned long other, unsigned long other_size)
{
	return start - other < other_size || other - start < size;
}

static bool is_inside(const struct elfsplit_entry *entry)
{
	return entry->call.contract->subject == ELFSPLIT_OF_INSIDE && entry->outer;
}

/* Whether a range lies in the frames of the running entry, and on none of their return addresses. */
static noinline bool is_in_frames(unsigned long start, unsigned long size, unsigned long sp)
{
	const struct elfsplit_thread *thread = elfsplit_thread();
	const struct elfsplit_entry *entry = thread->entry;
	unsigned long limit, i;

	if (!entry)
		return false;
	for (; is_inside(entry); entry = entry->outer) {
		unsigned long own = (unsigned long)entry->call.registers;

		if (overlaps(start, size, own, (unsigned long)entry->call.stack - own))
			return false;
	}
	limit = (unsigned long)entry->call.registers;
	if (limit - sp >= THREAD_SIZE || start + size > limit)
		return false;
	for (i = entry->depth; i < min_t(unsigned long, thread->depth, ELFSPLIT_SHADOW_FRAMES); i++) {
		if (overlaps(start, size, sp + (s32)(thread->frames[i].place - sp), sizeof(long)))
			return false;
	}
	return true;
}

bool elfsplit_has_loan(enum elfsplit_capability capability, unsigned long address, unsigned long detail)
{
	const struct elfsplit_entry *entry;
	const struct elfsplit_loan *loan;

	for (entry = elfsplit_thread()->entry; entry; entry = is_inside(entry) ? entry->outer : NULL) {
		for (loan = entry->loans; loan < entry->loans + entry->loan_count; loan++) {
			if (loan->capability != capability)
				continue;
			if (capability == ELFSPLIT_REFERENCE ? loan->address == address && loan->detail == detail :
			    detail <= loan->detail && address - loan->address <= loan->detail - detail)
				return true;
		}
	}
	return false;
}

/* Inlined code sleeps, maps pages and limits reclaim by writing these. */
static bool is_task_state(unsigned long start, unsigned long size)
{
	return size <= sizeof(int) && (start == (unsigned long)&current->__state ||
				       start == (unsigned long)&current->pagefault_disabled ||
				       start - (unsigned long)&current->flags <= sizeof(int) - size);
}

/* sp is the lowest address of the module's frames. */
bool elfsplit_may_write(unsigned long start, unsigned long size, bool with_slots, unsigned long sp)
{
	if (size > ELFSPLIT_MAX_BYTES)
		return false;
	if (start - sp < THREAD_SIZE && is_in_frames(start, size, sp))
		return true;
	/* The quick checks have mostly ruled out the principal's own bytes. */
	if (elfsplit_has_loan(ELFSPLIT_WRITE, start, size) && (with_slots || !elfsplit_touches_slot(start, size)))
		return true;
	return elfsplit_has_range(elfsplit_running_principal(), start, size, with_slots) || is_task_state(start, size);
}

/* The word that the store after a check is about to write, if it is a plain move. */
static bool find_value(const u64 *registers, const u8 *code, const u64 *stack, u64 *value)
{
	u64 r11 = registers[R11];
	unsigned int source, mode, base;

	/* pop %r11; popf */
	if (code[0] == 0x41 && code[1] == 0x5b) {
		r11 = *stack;
		code += 2;
	}
	code += code[0] == 0x9d;
	if ((code[0] & 0xf8) != 0x48)
		return false;
	source = (code[0] & 4) << 1 | (code[2] >> 3 & 7);
	if (code[1] == 0x89) {
		*value = source == R11 ? r11 : registers[source];
		return source != RSP;
	}
	if (code[1] != 0xc7)
		return false;
	mode = code[2] >> 6;
	base = code[2] & 7;
	code += 3;
	if (base == RSP)
		base = *code++ & 7;
	code += mode == 1 ? 1 : mode == 2 || base == RBP ? 4 : 0;
	*value = *(const s32 *)code;
	return true;
}

static void check_slot(const u64 *registers, unsigned long address, unsigned long ip, unsigned long sp)
{
	struct elfsplit_mark mark;
	u64 value;

	if (!find_value(registers, (const u8 *)ip, (const u64 *)sp, &value)) {
		elfsplit_deny(ELFSPLIT_CHECK_CALL, ip, NULL, "it changes a function pointer other than by a move");
		return;
	}
	elfsplit_for_each_mark(mark, address, ELFSPLIT_SLOT) {
		if (elfsplit_may_pass(value, mark.detail))
			return;
	}
	elfsplit_deny(ELFSPLIT_CHECK_CALL, ip, NULL, "it may not store %ps in this function pointer",
		      (void *)value);
}

/* The registers are in the order of their numbers. The check returns to ip, with the stack at sp. */
void elfsplit_check_store(const u64 *registers, u32 how, unsigned long ip, unsigned long sp)
{
	unsigned long address = registers[R11], size = (u16)how;
	bool clears = (how & FILLS) && !(registers[RAX] << (64 - 8 * size));

	if ((how & ~U16_MAX) == PER_CPU && elfsplit_has_loan(ELFSPLIT_PER_CPU, address, size))
		return;
	if (how & PER_CPU)
		address += raw_cpu_read(this_cpu_off);
	if (how & COUNTS_BITS)
		address += (sign_extend64(registers[BIT_REGISTER(how)], 8 * size - 1) >> 3) & -size;
	if (how & REPEATS)
		size *= min_t(u64, registers[RCX], ELFSPLIT_MAX_BYTES + 1);
	if ((how & MAY_FAULT) && size <= ELFSPLIT_MAX_BYTES && address < TASK_SIZE_MAX)
		return;
	if (elfsplit_may_write(address, size, clears, sp))
		return;
	if (how == 8 && IS_ALIGNED(address, 8) && elfsplit_may_write(address, size, true, sp))
		check_slot(registers, address, ip, sp);
	else
		elfsplit_deny(ELFSPLIT_CHECK_WRITE, ip, NULL, "it may not write %lu bytes at %p", size,
			      (void *)address);
}
