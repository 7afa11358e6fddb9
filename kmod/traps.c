// SPDX-License-Identifier: GPL-2.0
/* Traps in moved code, which the kernel cannot look up by their address: WARN, BUG, jump labels. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/bsearch.h>
#include <linux/jump_label.h>
#include <linux/kdebug.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <asm/text-patching.h>
#include <asm/trapnr.h>

#include "elfsplit.h"
#include "moving.h"

static int compare_jumps(const void *left, const void *right)
{
	unsigned long a = ((const struct elfsplit_jump *)left)->address;
	unsigned long b = ((const struct elfsplit_jump *)right)->address;

	return (a > b) - (a < b);
}

/* While it is being patched, a jump label's bytes no longer tell its size. */
int elfsplit_list_jumps(struct elfsplit_placement *placement)
{
	const struct elfsplit_range *text = &placement->layout.moving[ELFSPLIT_TEXT];
	const struct module *module = placement->module;
	unsigned int i;

	placement->jumps = kvcalloc(module->num_jump_entries, sizeof(*placement->jumps), GFP_KERNEL);
	if (!placement->jumps)
		return -ENOMEM;
	for (i = 0; i < module->num_jump_entries; i++) {
		const struct jump_entry *entry = &module->jump_entries[i];
		unsigned long address = jump_entry_code(entry);
		bool is_short;

		if (address < text->start || address >= text->end)
			continue;
		is_short = *(u8 *)address == JMP8_INSN_OPCODE || *(u8 *)address == 0x66;
		placement->jumps[placement->jump_count++] = (struct elfsplit_jump) {
			.address = address,
			.target = jump_entry_target(entry),
			.key = jump_entry_key(entry),
			.size = is_short ? JMP8_INSN_SIZE : JMP32_INSN_SIZE,
			.is_inverted = jump_entry_is_branch(entry),
		};
	}
	sort(placement->jumps, placement->jump_count, sizeof(*placement->jumps), compare_jumps, NULL);
	return 0;
}

/* The kernel puts an int3 on a jump label while it patches it, and does the jump for those who meet it. */
static bool emulate_jump(struct pt_regs *regs)
{
	const struct elfsplit_mapping *mapping;
	const struct elfsplit_placement *placement = elfsplit_find_mapping(regs->ip - INT3_INSN_SIZE, &mapping);
	struct elfsplit_jump wanted, *jump;
	bool is_taken;

	if (!placement)
		return false;
	wanted.address = regs->ip - INT3_INSN_SIZE - mapping->distance;
	jump = __inline_bsearch(&wanted, placement->jumps, placement->jump_count, sizeof(wanted), compare_jumps);
	if (!jump)
		return false;
	is_taken = !!atomic_read(&jump->key->enabled) != jump->is_inverted;
	regs->ip = (is_taken ? jump->target : jump->address + jump->size) + mapping->distance;
	return true;
}

/* Returns whether the trap was a WARN, after which the code goes on. */
static bool report_trap(struct pt_regs *regs)
{
	unsigned long loaded = elfsplit_loaded_address(regs->ip);

	if (loaded == regs->ip || elfsplit_report_bug(loaded, regs) != BUG_TRAP_TYPE_WARN)
		return false;
	regs->ip += LEN_UD2;
	return true;
}

/* Interrupts are off in each of these traps. */
static int on_trap(struct notifier_block *block, unsigned long reason, void *data)
{
	const struct die_args *trap = data;
	bool is_handled = false;

	if (!trap->regs || user_mode(trap->regs))
		return NOTIFY_DONE;
	if (reason == DIE_INT3)
		is_handled = emulate_jump(trap->regs);
	else if (reason == DIE_TRAP && trap->trapnr == X86_TRAP_UD)
		is_handled = report_trap(trap->regs);
	else if (reason == DIE_OOPS && in_task())
		elfsplit_abandon_entries();
	return is_handled ? NOTIFY_STOP : NOTIFY_DONE;
}

static struct notifier_block notifier = { .notifier_call = on_trap };

/* Only a kernel thread ends inside a module, other than by an oops or a violation. */
static void on_exit(void *unused, struct task_struct *task)
{
	if (task->flags & PF_KTHREAD)
		elfsplit_abandon_entries();
}

int elfsplit_hook_traps(void)
{
	return elfsplit_hook(ELFSPLIT_SCHED_PROCESS_EXIT, on_exit) ?: register_die_notifier(&notifier);
}

void elfsplit_unhook_traps(void)
{
	unregister_die_notifier(&notifier);
	elfsplit_unhook(ELFSPLIT_SCHED_PROCESS_EXIT, on_exit);
}
