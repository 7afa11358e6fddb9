// SPDX-License-Identifier: GPL-2.0
/*
 * Fresh stacks: each at a random address in the arena, between two guard pages.
 *
 * A stack is in use, in a CPU's slot, or in one of the lists here. Whoever takes it out has it
 * alone. Each move gives a new address to those that were used and are not in use.
 */

#include <linux/irq_work.h>
#include <linux/mm.h>
#include <linux/sched/task.h>
#include <linux/slab.h>

#include "elfsplit.h"
#include "moving.h"

#define STACK_PAGES	(THREAD_SIZE / PAGE_SIZE)

struct elfsplit_stack {
	struct llist_node link;
	unsigned long start, old_start;
	struct page *pages[STACK_PAGES];
	/* The task that ends on it, with a reference. */
	struct task_struct *last_user;
};

DEFINE_PER_CPU(struct elfsplit_stack_top *, elfsplit_stack_slots[ELFSPLIT_STACK_SLOTS]);
unsigned long elfsplit_stack_count;
/* The entries that found no stack, and stayed on their caller's. */
atomic_long_t elfsplit_stack_misses;

/* Anyone may add to a list. Taking from the first two needs the lock, with interrupts off. */
static LLIST_HEAD(unused);
static LLIST_HEAD(used);
static LLIST_HEAD(abandoned);
static DEFINE_RAW_SPINLOCK(taking);
static atomic_t unused_count;

static void wake_mover(struct irq_work *work)
{
	elfsplit_wake_mover();
}

/* An entry may hold any lock, the scheduler's too. */
static DEFINE_IRQ_WORK(wake_later, wake_mover);

/* Enough for every slot after a move, and for a burst of tasks that go to sleep on theirs. */
static int reserve(void)
{
	return 32 + ELFSPLIT_STACK_SLOTS * num_online_cpus();
}

static struct elfsplit_stack_top *top_of(const struct elfsplit_stack *stack)
{
	return elfsplit_top_of(stack->start);
}

static struct elfsplit_stack *take(bool may_be_used)
{
	struct llist_node *node = NULL;
	unsigned long flags;

	local_irq_save(flags);
	while (!raw_spin_trylock(&taking)) {
		/* It may have interrupted the holder. */
		if (in_nmi())
			goto out;
		cpu_relax();
	}
	node = may_be_used ? llist_del_first(&used) : NULL;
	if (!node) {
		node = llist_del_first(&unused);
		atomic_sub(!!node, &unused_count);
	}
	raw_spin_unlock(&taking);
out:
	local_irq_restore(flags);
	return node ? llist_entry(node, struct elfsplit_stack, link) : NULL;
}

/* For an entry whose CPU has none. */
notrace struct elfsplit_stack_top *elfsplit_take_stack(void)
{
	struct elfsplit_stack *stack = take(true);

	if (atomic_read(&unused_count) < reserve() / 2)
		irq_work_queue(&wake_later);
	if (stack)
		return top_of(stack);
	atomic_long_inc(&elfsplit_stack_misses);
	return NULL;
}

notrace void elfsplit_give_stack(struct elfsplit_stack_top *top)
{
	llist_add(&top->stack->link, &used);
}

/* The running task will never give it back, and may need it to its end. Returns whether that is news. */
bool elfsplit_abandon_stack(struct elfsplit_stack_top *top)
{
	/* Not top->stack, which an overflow can reach. */
	struct elfsplit_stack *stack = (struct elfsplit_stack *)page_private(vmalloc_to_page(top));

	if (stack->last_user)
		return false;
	stack->last_user = get_task_struct(current);
	llist_add(&stack->link, &abandoned);
	irq_work_queue(&wake_later);
	return true;
}

static void offer(struct elfsplit_stack *stack)
{
	top_of(stack)->stack = stack;
	llist_add(&stack->link, &unused);
	atomic_inc(&unused_count);
}

static int map_anew(struct elfsplit_stack *stack)
{
	unsigned long start;
	int err;

	do
		start = elfsplit_random_address(THREAD_SIZE, THREAD_SIZE);
	while (!elfsplit_is_vacant(start, THREAD_SIZE));
	err = elfsplit_map(start, stack->pages, STACK_PAGES, PAGE_KERNEL);
	if (err) {
		elfsplit_unmap(start, STACK_PAGES);
		elfsplit_flush();
	}
	stack->old_start = err ? 0 : stack->start;
	stack->start = err ? stack->start : start;
	return err;
}

static void free_unmapped(struct elfsplit_stack *stack)
{
	unsigned int i;

	for (i = 0; i < STACK_PAGES && stack->pages[i]; i++) {
		set_page_private(stack->pages[i], 0);
		__free_page(stack->pages[i]);
	}
	kfree(stack);
}

static void free_all(struct llist_node *first)
{
	struct elfsplit_stack *stack, *next;

	llist_for_each_entry(stack, first, link)
		elfsplit_unmap(stack->start, STACK_PAGES);
	if (first)
		elfsplit_flush();
	llist_for_each_entry_safe(stack, next, first, link) {
		free_unmapped(stack);
		elfsplit_stack_count--;
	}
}

static int add_stack(void)
{
	struct elfsplit_stack *stack = kzalloc(sizeof(*stack), GFP_KERNEL);
	unsigned int i;

	if (!stack)
		return -ENOMEM;
	for (i = 0; i < STACK_PAGES; i++) {
		stack->pages[i] = alloc_page(GFP_KERNEL | __GFP_ZERO);
		if (!stack->pages[i])
			break;
		set_page_private(stack->pages[i], (unsigned long)stack);
	}
	if (i < STACK_PAGES || map_anew(stack)) {
		free_unmapped(stack);
		return -ENOMEM;
	}
	elfsplit_stack_count++;
	offer(stack);
	return 0;
}

/* Keeps between the reserve and twice as many unused. */
int elfsplit_stock_stacks(void)
{
	struct elfsplit_stack *stack;
	LLIST_HEAD(surplus);
	int err = 0;

	while (!err && atomic_read(&unused_count) < reserve())
		err = add_stack();
	while (atomic_read(&unused_count) > 2 * reserve() && (stack = take(false)))
		llist_add(&stack->link, &surplus);
	free_all(surplus.first);
	return err;
}

/* Takes every stack that was used and is not in use. */
static struct llist_node *take_used(void)
{
	struct llist_node *first;
	unsigned int slot;
	int cpu;

	for_each_possible_cpu(cpu) {
		for (slot = 0; slot < ELFSPLIT_STACK_SLOTS; slot++) {
			struct elfsplit_stack_top *top = xchg(per_cpu_ptr(&elfsplit_stack_slots[slot], cpu), NULL);

			if (top)
				elfsplit_give_stack(top);
		}
	}
	raw_spin_lock_irq(&taking);
	first = llist_del_all(&used);
	raw_spin_unlock_irq(&taking);
	return first;
}

/* The old addresses work until elfsplit_flush(). */
void elfsplit_move_stacks(void)
{
	struct llist_node *first = take_used();
	struct elfsplit_stack *stack, *next;

	llist_for_each_entry(stack, first, link)
		elfsplit_failed_moves += !!map_anew(stack);
	llist_for_each_entry_safe(stack, next, first, link) {
		if (stack->old_start)
			elfsplit_unmap(stack->old_start, STACK_PAGES);
		offer(stack);
	}
}

/* Frees the stacks of tasks that have ended. Returns whether one has yet to. */
bool elfsplit_reap_stacks(void)
{
	struct llist_node *first = llist_del_all(&abandoned);
	struct elfsplit_stack *stack, *next;
	LLIST_HEAD(finished);

	llist_for_each_entry_safe(stack, next, first, link) {
		/* The kernel lets go of the task's own stack at the same point. */
		bool has_ended = !refcount_read(&stack->last_user->stack_refcount);

		if (has_ended)
			put_task_struct(stack->last_user);
		llist_add(&stack->link, has_ended ? &finished : &abandoned);
	}
	free_all(finished.first);
	return !llist_empty(&abandoned);
}

/* None is in use. */
void elfsplit_free_stacks(void)
{
	irq_work_sync(&wake_later);
	free_all(take_used());
	free_all(llist_del_all(&unused));
}
