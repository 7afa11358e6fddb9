// SPDX-License-Identifier: GPL-2.0
/*
 * Functions, instructions and blocks in the kernel's text. A view keeps an instruction whole or not
 * at all: one whose operand was masked would not trap, and would do something else.
 */

#include "views.h"

/* Runs on the whole kernel. Code without a symbol counts as one function, up to the next. */
void elfsplit_function_at(const struct elfsplit_text *text, unsigned long address,
			  struct elfsplit_routine *function)
{
	unsigned long size = 0, offset = 0;
	char *module;

	function->start = text->start;
	function->end = text->start + text->size;
	if (!elfsplit_call(KALLSYMS_LOOKUP, address, &size, &offset, &module, function->name) ||
	    offset >= size) {
		function->name[0] = '\0';
		return;
	}
	function->start = max(function->start, address - offset);
	function->end = min(function->end, address - offset + size);
}

/* Fails where a kprobe hides the real instructions, too. */
static bool decode(struct insn *insn, unsigned long address, unsigned long end)
{
	u8 first = *(u8 *)address;

	if ((first == INT3_INSN_OPCODE || first == JMP32_INSN_OPCODE) && elfsplit_call(GET_KPROBE, address))
		return false;
	return (int)elfsplit_call(INSN_DECODE, insn, address, min(end - address, (unsigned long)MAX_INSN_SIZE),
				  INSN_MODE_64) >= 0;
}

static void complete_function(const struct elfsplit_text *text, const struct elfsplit_routine *function,
			      unsigned long *kept)
{
	const unsigned long start = function->start - text->start, end = function->end - text->start;
	unsigned long at;
	struct insn insn;

	if (find_next_zero_bit(kept, end, start) >= end)
		return;
	for (at = start; find_next_bit(kept, end, at) < end; at += insn.length) {
		if (!decode(&insn, text->start + at, function->end)) {
			bitmap_set(kept, start, end - start);
			return;
		}
		if (test_bit(at, kept))
			bitmap_set(kept, at, insn.length);
		else
			bitmap_clear(kept, at, insn.length);
	}
}

/*
 * Makes each instruction follow its first byte. What was learned does not always end between two of
 * them: another boot may have patched in other alternatives. The caller holds text_mutex.
 */
void elfsplit_complete_instructions(const struct elfsplit_text *text, unsigned long *kept)
{
	struct elfsplit_routine function;
	unsigned long at = 0;

	while ((at = find_next_bit(kept, text->size, at)) < text->size) {
		struct elfsplit_locked locked = elfsplit_lock_views();

		elfsplit_function_at(text, text->start + at, &function);
		complete_function(text, &function, kept);
		elfsplit_unlock_views(locked);
		at = function.end - text->start;
		cond_resched();
	}
}

static bool ends_block(const struct insn *insn)
{
	const u8 *opcode = insn->opcode.bytes;

	switch (opcode[0]) {
	case 0x70 ... 0x7f:	/* jcc */
	case 0xe0 ... 0xe3:	/* loop, jrcxz */
	case 0xc2 ... 0xc3:	/* ret */
	case 0xe9 ... 0xeb:	/* jmp */
		return true;
	case 0x0f:		/* jcc, ud2 */
		return (opcode[1] & 0xf0) == 0x80 || opcode[1] == 0x0b;
	case 0xff:		/* jmp through a pointer */
		return (X86_MODRM_REG(insn->modrm.value) & 6) == 4;
	default:
		return false;
	}
}

/* QEMU 7.2 garbles the flags if a trap returns to just before one, and an interrupt follows it. */
static bool has_cmpxchg16b(const struct elfsplit_routine *function)
{
	const u8 *code = (const u8 *)function->start;

	for (; code + 3 < (const u8 *)function->end; code++) {
		if ((code[0] & 0xf8) == 0x48 && code[1] == 0x0f && code[2] == 0xc7 && X86_MODRM_REG(code[3]) == 1)
			return true;
	}
	return false;
}

/*
 * Unmasks the instructions from an address to the next branch, in a view that is learning. Fails
 * if it takes the whole function. The caller holds the lock.
 */
bool elfsplit_learn_block(struct elfsplit_view_part *part, unsigned long address,
			  const struct elfsplit_routine *function)
{
	const unsigned long end = function->end;
	struct insn insn;

	if (address == function->start && has_cmpxchg16b(function))
		return false;
	do {
		/* Behind an int3 the kernel may be patching. */
		if (*(u8 *)address == INT3_INSN_OPCODE || !decode(&insn, address, end))
			return false;
		/* Other CPUs trap until the first byte is there, and then find the rest. */
		elfsplit_reveal(part, address + 1, address + insn.length);
		smp_wmb();
		elfsplit_reveal(part, address, address + 1);
		address += insn.length;
	} while (!ends_block(&insn) && address < end && !elfsplit_is_kept(part, address) &&
		 *(u8 *)address != INT3_INSN_OPCODE);
	return true;
}
