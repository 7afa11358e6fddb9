// SPDX-License-Identifier: GPL-2.0
/* Wraps the kernel's functions that change its text or its page tables, so that views follow. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/delay.h>
#include <linux/ftrace.h>

#include "views.h"

static atomic_t calls_under_way;

/*
 * The kernel patches an instruction behind an int3 in its first byte. The new one can be longer than
 * what a view keeps: a jump in place of a return, or that of an optimized kprobe. Under text_mutex.
 */
static void make_room(unsigned long start, unsigned long end)
{
	struct elfsplit_routine function;
	struct elfsplit_view *view;

	list_for_each_entry(view, &elfsplit_views, link) {
		struct elfsplit_view_part *part = elfsplit_part_at(view, start);
		bool has_room = !part || start == part->text->start || end - start > MAX_INSN_SIZE ||
				end > part->text->start + part->text->size ||
				((u8 *)start)[-1] != INT3_INSN_OPCODE;

		while (!has_room) {
			struct elfsplit_locked locked = elfsplit_lock_views();
			unsigned long address = start;

			while (address < end && elfsplit_is_kept(part, address))
				address++;
			has_room = address == end || !elfsplit_is_kept(part, start - 1);
			if (!has_room) {
				elfsplit_function_at(part->text, start, &function);
				has_room = function.start == start ||
					   elfsplit_grow(view, part, function.start, function.end);
			}
			elfsplit_unlock_views(locked);
			elfsplit_stock_spares();
		}
	}
}

/* Never runs on a view: there it has a detour. */
long elfsplit_poke_text(long write, long address, long source, long size)
{
	struct elfsplit_locked locked;
	unsigned long flags;
	long result;

	make_room(address, address + size);
	/* The kernel's function asks lockdep whether interrupts are off, and the lock does not tell it. */
	local_irq_save(flags);
	locked = elfsplit_lock_views();
	result = elfsplit_call(TEXT_POKE, write, address, source, size);
	elfsplit_update_copies(address, address + size);
	elfsplit_unlock_views(locked);
	local_irq_restore(flags);
	return result;
}

static long allocate_code(long a, long b)
{
	long result = elfsplit_call(CODE_ALLOC, a, b);

	elfsplit_sync_tables();
	return result;
}

static long free_code(long address)
{
	elfsplit_call(CODE_FREE, address);
	if (address)
		elfsplit_sync_tables();
	return 0;
}

/* The image is mapped twice, and the kernel changes both. */
static bool is_in_views(unsigned long address)
{
	unsigned long start = elfsplit_symbol_address(ELFSPLIT_STEXT);

	return address >= __START_KERNEL_map ||
	       address - (unsigned long)__va(__pa_nodebug(start)) < MODULES_VADDR - start;
}

static long change_pages(long addresses, long count, long set, long clear, long split, long flags, long pages)
{
	/* Without addresses it is given pages for devices, which are none of ours. */
	bool matters = addresses && is_in_views(*(unsigned long *)addresses);
	long result = elfsplit_call(CHANGE_PAGES, addresses, count, set, clear, split, flags, pages);

	if (matters)
		elfsplit_sync_tables();
	return result;
}

/* Every address space that a process makes, by fork or by exec, has that process's view. */
static long allocate_top_table(long mm)
{
	pgd_t *table = (pgd_t *)elfsplit_call(PGD_ALLOC, mm);

	if (table && elfsplit_is_in_view() && !(current->flags & PF_KTHREAD)) {
		spin_lock(elfsplit_symbols[ELFSPLIT_PGD_LOCK]);
		*elfsplit_last_entry(table) = READ_ONCE(*elfsplit_last_entry(current->mm->pgd));
		spin_unlock(elfsplit_symbols[ELFSPLIT_PGD_LOCK]);
	}
	return (long)table;
}

/*
 * CPUs print their backtraces in turn. One that waits in an NMI takes no other, and the one that
 * prints may have to halt it, to unmask. The caller tries again.
 */
static long await_turn(void)
{
	if (in_nmi())
		elfsplit_obey_halt();
	cpu_relax();
	return 0;
}

/* Counts the call, since the module must stay while it sleeps. */
#define DEFINE_WRAPPER(function, ...) \
static noinline long wrap_##function(long a, long b, long c, long d, long e, long f, long g) \
{ \
	long result; \
	\
	atomic_inc(&calls_under_way); \
	result = function(__VA_ARGS__); \
	atomic_dec(&calls_under_way); \
	return result; \
}
DEFINE_WRAPPER(elfsplit_poke_text, a, b, c, d)
DEFINE_WRAPPER(allocate_code, a, b)
DEFINE_WRAPPER(free_code, a)
DEFINE_WRAPPER(change_pages, a, b, c, d, e, f, g)
DEFINE_WRAPPER(allocate_top_table, a)
DEFINE_WRAPPER(await_turn)

static const struct hook {
	enum elfsplit_symbol symbol;
	void *wrapper;
} hooks[] = {
	{ ELFSPLIT_PGD_ALLOC, wrap_allocate_top_table },
	{ ELFSPLIT_TEXT_POKE, wrap_elfsplit_poke_text },
	{ ELFSPLIT_CODE_ALLOC, wrap_allocate_code },
	{ ELFSPLIT_CODE_FREE, wrap_free_code },
	{ ELFSPLIT_CHANGE_PAGES, wrap_change_pages },
	{ ELFSPLIT_BACKTRACE_WAIT, wrap_await_turn },
};

static void redirect(unsigned long ip, unsigned long caller, struct ftrace_ops *ops, struct ftrace_regs *regs)
{
	const struct hook *hook = hooks;

	/* A wrapper's own call goes through. */
	if (within_module(caller, THIS_MODULE))
		return;
	while (ip - elfsplit_symbol_address(hook->symbol) > ENDBR_INSN_SIZE)
		hook++;
	instruction_pointer_set(ftrace_get_regs(regs), (unsigned long)hook->wrapper);
}

/* Guarded by elfsplit_views_mutex. */
static struct ftrace_ops tracer;

int elfsplit_hook_changes(void)
{
	unsigned int i;
	int err = 0;

	tracer = (struct ftrace_ops) {
		.func = redirect,
		.flags = FTRACE_OPS_FL_SAVE_REGS | FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT,
	};
	for (i = 0; i < ARRAY_SIZE(hooks); i++)
		err = err ?: ftrace_set_filter_ip(&tracer, elfsplit_symbol_address(hooks[i].symbol), 0, 0);
	err = err ?: register_ftrace_function(&tracer);
	if (err) {
		pr_err("views need kernel.ftrace_enabled=1, and no live patch of what they wrap (error %d)\n", err);
		ftrace_free_filter(&tracer);
	}
	return err;
}

void elfsplit_unhook_changes(void)
{
	unregister_ftrace_function(&tracer);
	ftrace_free_filter(&tracer);
}

/* Returns when no task is in a wrapper, or just before or behind its count. */
void elfsplit_await_hooked_calls(void)
{
	synchronize_rcu_tasks();
	while (atomic_read(&calls_under_way))
		msleep(10);
	synchronize_rcu_tasks();
}
