// SPDX-License-Identifier: GPL-2.0
/*
 * Tells the code that the kernel runs for its own ends from what a process asks for. No run can
 * learn all of the first kind, so it is unmasked on demand.
 */

#include <linux/types.h>
#include <linux/parser.h>
#include <linux/sched/task_stack.h>
#include <asm/unwind.h>

#include "views.h"

bool elfsplit_is_dispatcher(unsigned long address)
{
	enum elfsplit_symbol symbol;

	for (symbol = ELFSPLIT_X64_DISPATCHER; symbol < ELFSPLIT_SYMBOLS; symbol++) {
		if (address == elfsplit_symbol_address(symbol))
			return true;
	}
	return false;
}

static bool is_service(const struct elfsplit_view *view, const struct elfsplit_routine *function)
{
	const char *pattern = view->request->services, *end = pattern + view->request->services_size;
	/* Without the compiler's suffixes, such as ".cold", and that of a hardened copy. */
	const char *suffix = strstr(function->name, "__hdn") ?: strchrnul(function->name, '.');
	char name[64];

	strscpy(name, function->name, min_t(size_t, sizeof(name), suffix - function->name + 1));
	*strchrnul(name, '.') = '\0';
	for (; pattern < end && *pattern; pattern += strlen(pattern) + 1) {
		if (match_wildcard(pattern, name))
			return true;
	}
	return false;
}

static bool is_below_service(const struct elfsplit_view *view, struct pt_regs *regs)
{
	struct elfsplit_routine caller;
	struct unwind_state frame;

	for (unwind_start(&frame, current, regs, NULL); !unwind_done(&frame); unwind_next_frame(&frame)) {
		struct pt_regs *interrupted = unwind_get_entry_regs(&frame, NULL);
		const struct elfsplit_view_part *part = elfsplit_part_at(view, frame.ip - 1);

		if (interrupted && interrupted != regs)
			return !user_mode(interrupted);
		/* Tracers' trampolines, BPF programs, a module's init code, and this module. */
		if (!part)
			return frame.ip >= MODULES_VADDR && frame.ip < MODULES_END;
		elfsplit_function_at(part->text, frame.ip - 1, &caller);
		if (is_service(view, &caller))
			return true;
	}
	return false;
}

/* Whether a jump label that the view keeps leads here. It may have been set the other way before. */
static bool follows_jump_label(const struct elfsplit_view_part *part, unsigned long address)
{
	const struct jump_entry *jump;

	for (jump = part->text->jumps; jump < part->text->jumps_end; jump++) {
		unsigned long site = jump_entry_code(jump);

		if ((address == jump_entry_target(jump) || address == site + JMP8_INSN_SIZE ||
		     address == site + JMP32_INSN_SIZE) &&
		    site - part->text->start < part->text->size && elfsplit_is_kept(part, site))
			return true;
	}
	return false;
}

/* For a trap in the system call of one of the view's tasks. The caller holds the lock. */
bool elfsplit_is_on_demand(const struct elfsplit_view *view, const struct elfsplit_view_part *part,
			   const struct elfsplit_routine *function, struct pt_regs *regs)
{
	/* Elsewhere a task switch is under way, or moved code runs on a fresh stack. */
	bool is_on_own_stack = object_is_on_stack((void *)regs->sp);

	return !is_on_own_stack || elfsplit_is_dispatcher(function->start) || is_service(view, function) ||
	       is_below_service(view, regs) || follows_jump_label(part, regs->ip);
}
