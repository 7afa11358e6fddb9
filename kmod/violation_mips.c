// SPDX-License-Identifier: GPL-2.0
/*
 * Catches the trap of a stack check on MIPS32, and finds the entry that led to a violation.
 *
 * That reads the prologues of hardened functions. The kernel's unwinder would need a third of the
 * margin, and knows neither variable frames nor a prologue that follows an early return. A wrong
 * guess finds no checkpoint, since both the stack pointer and the return address must match.
 */

#include <linux/kdebug.h>
#include <asm/mipsregs.h>

#include "fptr.h"

/* Instructions, without their immediate or their second register. */
#define IMMEDIATE	0xffff
#define ADDIU_SP_SP	0x27bd0000
#define SW_RA_SP	0xafbf0000
#define SW_S8_SP	0xafbe0000
#define TLTIU_AT	0x042b0000
#define SECOND_REGISTER	0x001f0000
#define TLTU_AT		0x00200033
/* The two spellings of "move $s8, $sp". */
#define OR_S8_SP	0x03a0f025
#define ADDU_S8_SP	0x03a0f021

/* The bytes in which a caller lets its callee keep $a0 to $a3. */
#define ARGUMENT_AREA	16

struct prologue {
	/* In bytes. The offsets are 0 for a register that is not saved. */
	unsigned int size, ra_offset, s8_offset;
	bool has_frame_pointer;
};

static bool is(u32 instruction, u32 kind)
{
	return (instruction & ~IMMEDIATE) == kind;
}

/* The 8 bytes in which a checked jump keeps $ra are no frame. */
static bool takes_frame(const u32 *code)
{
	return is(code[0], ADDIU_SP_SP) && (s16)code[0] < 0 && code[1] != SW_RA_SP;
}

/* The word before a hardened function holds that function's address. */
static bool is_entry(const u32 *code)
{
	return code[-1] == (unsigned long)code;
}

static struct prologue read_prologue(unsigned long ip)
{
	const u32 *code = (const u32 *)ip;
	struct prologue found = { };

	while (!is_entry(code))
		code--;
	do {
		if (!found.size)
			found.size = takes_frame(code) ? -(s16)*code : 0;
		else if (is(*code, SW_RA_SP) && !found.ra_offset)
			found.ra_offset = *code & IMMEDIATE;
		else if (is(*code, SW_S8_SP) && !found.s8_offset)
			found.s8_offset = *code & IMMEDIATE;
		else if (*code == OR_S8_SP || *code == ADDU_S8_SP)
			found.has_frame_pointer = true;
		code++;
	} while ((unsigned long)code < ip ||
		 (!found.ra_offset && !is_entry(code) && elfsplit_is_hardened((unsigned long)(code + 1))));
	return found;
}

/* Gives the registers the values that the function's epilogue would. */
static bool release_frame(struct elfsplit_origin *frame)
{
	const struct prologue prologue = read_prologue(frame->ip);
	unsigned long base = prologue.has_frame_pointer ? frame->s8 : frame->sp;

	if (!prologue.size || base < frame->sp || base >= ALIGN(frame->sp, THREAD_SIZE) - prologue.size)
		return false;
	if (prologue.ra_offset)
		frame->ra = elfsplit_word_at(base + prologue.ra_offset);
	if (prologue.s8_offset)
		frame->s8 = elfsplit_word_at(base + prologue.s8_offset);
	frame->sp = base + prologue.size;
	return true;
}

/* The checkpoint of the call by which the running hardened code was entered, if it has one. */
static const struct elfsplit_checkpoint *find_entry(struct elfsplit_origin frame)
{
	const struct elfsplit_checkpoint *entry;

	if (frame.has_frame && !release_frame(&frame))
		return NULL;
	/* A call and its delay slot lie before the return address. */
	while (elfsplit_is_hardened(frame.ra - 8)) {
		frame.ip = frame.ra - 8;
		frame.ra = 0;
		if (!IS_ALIGNED(frame.ip, 4) || !release_frame(&frame))
			return NULL;
	}
	entry = elfsplit_checkpoint_at(frame.sp);
	return entry && entry->caller == frame.ra ? entry : NULL;
}

/* Does not return. */
void elfsplit_violation_at(int check, const struct elfsplit_origin *origin, const char *cause)
{
	local_irq_disable();
	elfsplit_stop(check, origin->ip, cause, find_entry(*origin));
}

static void stack_violation(unsigned long ip, unsigned long ra, unsigned long sp, unsigned long s8)
{
	const struct elfsplit_origin origin = { ip, ra, sp, s8, !takes_frame((const u32 *)ip + 1) };

	elfsplit_violation_at(ELFSPLIT_CHECK_STACK, &origin, "the stack is exhausted");
}

static bool is_stack_check(unsigned long ip)
{
	u32 instruction = elfsplit_is_hardened(ip) ? *(u32 *)ip : 0;

	return is(instruction, TLTIU_AT) || (instruction & ~SECOND_REGISTER) == TLTU_AT;
}

/* Makes the trap return into stack_violation(), which so has the whole margin. */
static int on_trap(struct notifier_block *block, unsigned long reason, void *data)
{
	struct pt_regs *regs = ((struct die_args *)data)->regs;

	if (reason != DIE_TRAP || user_mode(regs) || !is_stack_check(regs->cp0_epc))
		return NOTIFY_DONE;
	/* The kernel has turned them on, whatever they were. */
	local_irq_disable();
	regs->cp0_status &= ~ST0_IE;
	regs->regs[4] = regs->cp0_epc;
	regs->regs[5] = regs->regs[31];
	regs->regs[6] = regs->regs[29];
	regs->regs[7] = regs->regs[30];
	regs->regs[29] -= ARGUMENT_AREA;
	regs->cp0_epc = (unsigned long)stack_violation;
	return NOTIFY_STOP;
}

static struct notifier_block notifier = { .notifier_call = on_trap, .priority = INT_MAX };

int __init elfsplit_checks_init(void)
{
	return elfsplit_fptr_init() ?: register_die_notifier(&notifier);
}

void elfsplit_checks_exit(void)
{
	unregister_die_notifier(&notifier);
}
