// SPDX-License-Identifier: GPL-2.0
/*
 * Functions that must not run on a view. In views alone each begins with a jump to its stand-in,
 * so other processes pay nothing.
 */

#include <linux/workqueue.h>

#include "views.h"

static void run_softirqs(long is_thread)
{
	unsigned long cr3 = elfsplit_leave_view();

	elfsplit_call(SOFTIRQS, is_thread);
	elfsplit_return_to_view(cr3);
}

/* A kernel thread, or the idle loop, would borrow the page tables of the last process. */
static void leave_tables(void)
{
	unsigned long flags;

	local_irq_save(flags);
	elfsplit_call(SWITCH_MM, NULL, elfsplit_symbols[ELFSPLIT_INIT_MM]);
	local_irq_restore(flags);
}

struct errand {
	struct work_struct work;
	typeof(&elfsplit_any_function) function;
	long arguments[7], result;
};

static void run_errand(struct work_struct *work)
{
	struct errand *errand = container_of(work, struct errand, work);
	const long *words = errand->arguments;

	errand->result = errand->function(words[0], words[1], words[2], words[3], words[4], words[5], words[6]);
}

static long in_worker(typeof(&elfsplit_any_function) function, long a, long b, long c, long d, long e,
		      long f, long g)
{
	struct errand errand = { .function = function, .arguments = { a, b, c, d, e, f, g } };

	INIT_WORK_ONSTACK(&errand.work, run_errand);
	queue_work(system_unbound_wq, &errand.work);
	flush_work(&errand.work);
	destroy_work_on_stack(&errand.work);
	return errand.result;
}

/* These read the text to patch or call it, and would find int3. They may sleep, so a worker calls them. */
#define PATCHERS(each) \
	each(JUMP_LABEL_UPDATE) each(STATIC_CALL_UPDATE) each(FTRACE_MODIFY) each(FTRACE_TRAMPOLINE) \
	each(REGISTER_KPROBE) each(BPF_POKE) each(BPF_TRAMPOLINE) each(MODULE_FINALIZE)

#define DEFINE_PATCHER(name) \
static long call_##name(long a, long b, long c, long d, long e, long f, long g) \
{ \
	return elfsplit_call(name, a, b, c, d, e, f, g); \
} \
static long send_##name(long a, long b, long c, long d, long e, long f, long g) \
{ \
	return in_worker(call_##name, a, b, c, d, e, f, g); \
}
PATCHERS(DEFINE_PATCHER)

/* This one reads what it has written, and has a wrapper too. */
static long call_poke(long a, long b, long c, long d, long e, long f, long g)
{
	return elfsplit_poke_text(a, b, c, d);
}

static long send_poke(long a, long b, long c, long d)
{
	return in_worker(call_poke, a, b, c, d, 0, 0, 0);
}

static struct detour {
	enum elfsplit_symbol symbol;
	void *stand_in;
	/* Written once, under elfsplit_views_mutex. */
	u8 bytes[ENDBR_INSN_SIZE + JMP32_INSN_SIZE], size;
} detours[] = {
	{ ELFSPLIT_POKE_INT3, elfsplit_on_int3 },
	{ ELFSPLIT_SOFTIRQS, run_softirqs },
	{ ELFSPLIT_LAZY_TLB, leave_tables },
	{ ELFSPLIT_TEXT_POKE, send_poke },
#define LIST_PATCHER(name) { ELFSPLIT_##name, send_##name },
	PATCHERS(LIST_PATCHER)
};

#define for_each_detour(detour) for (detour = detours; detour < detours + ARRAY_SIZE(detours); detour++)

void elfsplit_plan_detours(void)
{
	struct detour *detour;

	for_each_detour(detour) {
		void *function = elfsplit_symbols[detour->symbol];
		unsigned int kept = is_endbr(*(u32 *)function) ? ENDBR_INSN_SIZE : 0;
		s32 distance = detour->stand_in - (function + kept + JMP32_INSN_SIZE);

		memcpy(detour->bytes, function, kept);
		detour->bytes[kept] = JMP32_INSN_OPCODE;
		memcpy(&detour->bytes[kept + 1], &distance, sizeof(distance));
		detour->size = kept + JMP32_INSN_SIZE;
	}
}

/* Whether an address is part of a detour, and then what views have there. */
bool elfsplit_detour_byte(unsigned long address, u8 *byte)
{
	const struct detour *detour;

	for_each_detour(detour) {
		unsigned long offset = address - elfsplit_symbol_address(detour->symbol);

		if (offset < detour->size) {
			*byte = detour->bytes[offset];
			return true;
		}
	}
	return false;
}

bool elfsplit_page_has_detour(unsigned long page)
{
	const struct detour *detour;

	for_each_detour(detour) {
		unsigned long start = elfsplit_symbol_address(detour->symbol);

		if (start - page < PAGE_SIZE || start + detour->size - 1 - page < PAGE_SIZE)
			return true;
	}
	return false;
}
