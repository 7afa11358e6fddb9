// SPDX-License-Identifier: GPL-2.0
/*
 * Gates in interrupts and under spinlocks. Each level of context has bindings of its own. No task
 * can be ended there, so the gate notes how to return to its caller should a check fail.
 */

#include <linux/preempt.h>
#include <linux/rcupdate.h>
#include <linux/string.h>

#include "elfsplit.h"
#include "moving.h"

/* Task, softirq, hardirq and NMI, as interrupt_context_level() numbers them. */
#define LEVELS 4

/* A poll may also run in a thread, with softirqs off. */
static const u8 bindings_of_level[LEVELS] = {
	ELFSPLIT_FOR_ALL | ELFSPLIT_FOR_POLL | ELFSPLIT_FOR_TASK,
	ELFSPLIT_FOR_ALL | ELFSPLIT_FOR_POLL,
	ELFSPLIT_FOR_ALL | ELFSPLIT_FOR_IRQ,
	ELFSPLIT_FOR_ALL,
};

struct checkpoints {
	struct elfsplit_checkpoint levels[LEVELS][ELFSPLIT_MAX_CHECKPOINTS];
};

/*
 * For each CPU and level, the entries into hardened code, outermost first. Nothing removes one when
 * it returns, so some are stale. Only that level on that CPU touches them, with preemption off.
 */
extern struct checkpoints __percpu *elfsplit_checkpoints;
struct checkpoints __percpu *elfsplit_checkpoints __ro_after_init;
DECLARE_PER_CPU(u8, elfsplit_checkpoint_counts[LEVELS]);
DEFINE_PER_CPU(u8, elfsplit_checkpoint_counts[LEVELS]);

#ifdef CONFIG_X86_64
#define IS_WORD(member, word) (offsetof(struct elfsplit_checkpoint, member) == 8 * (word))

static_assert(IS_WORD(sp, 6) && IS_WORD(caller, 7) && IS_WORD(irq_flags, 9) && IS_WORD(preempt_count, 10));
static_assert(sizeof(struct elfsplit_checkpoint) == 8 * ELFSPLIT_CHECKPOINT_WORDS);
static_assert(ELFSPLIT_INTERRUPT_MASK == (NMI_MASK | HARDIRQ_MASK | SOFTIRQ_OFFSET));
static_assert(ELFSPLIT_TASK_CONTEXTS == (ELFSPLIT_FOR_ALL | ELFSPLIT_FOR_POLL | ELFSPLIT_FOR_TASK));
static_assert(offsetof(typeof(elfsplit_arena), start) == 0);

#ifdef CONFIG_PREEMPT_RCU
extern const unsigned long elfsplit_rcu_depth_offset;
const unsigned long elfsplit_rcu_depth_offset = offsetof(struct task_struct, rcu_read_lock_nesting);
#endif
#endif

/* How often a gate has chosen the hardened copy. */
DEFINE_PER_CPU(unsigned long, elfsplit_entries);

/*
 * Frees the last of a level's checkpoints. One for a call from hardened code is never returned to,
 * so it goes first. Otherwise the outermost does, which is the most likely to be stale.
 */
static noinline void make_room(struct elfsplit_checkpoint *open)
{
	unsigned int victim = ELFSPLIT_MAX_CHECKPOINTS - 1;

	while (victim && !elfsplit_is_hardened(open[victim].caller - 1))
		victim--;
	memmove(&open[victim], &open[victim + 1], (ELFSPLIT_MAX_CHECKPOINTS - 1 - victim) * sizeof(*open));
}

/* An entry has returned unless it is above sp on the same stack, or on one that a fresh stack leads to. */
static __always_inline bool may_be_open(const struct elfsplit_checkpoint *entry, unsigned long sp,
					bool has_arena)
{
	while (entry->sp - sp - 1 >= THREAD_SIZE) {
		if (!has_arena || !elfsplit_in_arena(sp))
			return false;
		sp = (unsigned long)elfsplit_top_of(sp)->previous;
	}
	return true;
}

static __always_inline bool decide(const struct elfsplit_callee_saved *registers, unsigned long sp,
				   unsigned long ip, bool has_arena)
{
	unsigned int level = interrupt_context_level();
	struct elfsplit_checkpoint *open, *checkpoint;
	unsigned int count;

	if (!(raw_cpu_read(__elfsplit_context) & bindings_of_level[level]))
		return false;
	this_cpu_inc(elfsplit_entries);

	open = raw_cpu_ptr(elfsplit_checkpoints)->levels[level];
	count = raw_cpu_read(elfsplit_checkpoint_counts[level]);
	while (count && !may_be_open(&open[count - 1], sp, has_arena))
		count--;
	if (count < ELFSPLIT_MAX_CHECKPOINTS)
		count++;
	else
		make_room(open);
	raw_cpu_write(elfsplit_checkpoint_counts[level], count);

	checkpoint = &open[count - 1];
	checkpoint->registers = *registers;
	checkpoint->sp = sp;
	checkpoint->caller = has_arena ? elfsplit_caller_at(ip, sp) : elfsplit_return_address(registers, sp);
	checkpoint->irq_flags = arch_local_save_flags();
	checkpoint->preempt_count = preempt_count();
	checkpoint->rcu_depth = rcu_preempt_depth();
	return true;
}

static noinline notrace bool decide_with_arena(const struct elfsplit_callee_saved *registers,
					       unsigned long sp, unsigned long ip)
{
	return decide(registers, sp, ip, true);
}

/* In two forms, so that a machine without moved code does not pay for it. */
notrace bool elfsplit_gate_atomic(const struct elfsplit_callee_saved *registers, unsigned long sp,
				  unsigned long ip)
{
	if (ELFSPLIT_MOVES && elfsplit_arena.start)
		return decide_with_arena(registers, sp, ip);
	return decide(registers, sp, ip, false);
}

#ifdef CONFIG_MIPS
/* On x86-64 entry.S does this. Without CONFIG_PREEMPT_COUNT, a spinlock shows only by what it turns off. */
notrace bool elfsplit_gate_anywhere(const struct elfsplit_callee_saved *registers, unsigned long sp)
{
	if (preempt_count() || irqs_disabled())
		return elfsplit_gate_atomic(registers, sp, 0);
	if (!this_cpu_read(__elfsplit_context))
		return false;
	/* No entry that is still open can have been atomic. */
	this_cpu_write(elfsplit_checkpoint_counts[0], 0);
	this_cpu_inc(elfsplit_entries);
	return true;
}
#endif

/* The checkpoint of an entry at this level that is known to be open. Interrupts must be off. */
struct elfsplit_checkpoint *elfsplit_checkpoint_at(unsigned long sp)
{
	unsigned int level = interrupt_context_level();
	struct elfsplit_checkpoint *open = raw_cpu_ptr(elfsplit_checkpoints)->levels[level];
	unsigned int count = raw_cpu_read(elfsplit_checkpoint_counts[level]);

	while (count--) {
		if (open[count].sp == sp)
			return &open[count];
	}
	return NULL;
}

/* A task that goes to sleep has no atomic entry open. */
void elfsplit_forget_task_checkpoints(void)
{
	raw_cpu_write(elfsplit_checkpoint_counts[0], 0);
}

int __init elfsplit_gate_init(void)
{
	elfsplit_checkpoints = alloc_percpu(struct checkpoints);
	return elfsplit_checkpoints ? 0 : -ENOMEM;
}

void elfsplit_gate_exit(void)
{
	free_percpu(elfsplit_checkpoints);
}
