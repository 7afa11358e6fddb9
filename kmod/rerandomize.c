// SPDX-License-Identifier: GPL-2.0
/* The thread that moves modules and stacks, and removes what no call uses any more. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/freezer.h>
#include <linux/kthread.h>
#include <linux/wait.h>

#include "elfsplit.h"
#include "moving.h"

/* How often to look at a mapping that is still in use: at first, and after a second. */
#define QUICK_POLL_MS	2
#define SLOW_POLL_MS	100
#define TELL_AFTER	(10 * HZ)

/* No lock: sysfs writes it whole, and then wakes the thread. */
unsigned int elfsplit_rerandomize_ms;
/* For each module. Written by the thread alone. */
unsigned long elfsplit_moves, elfsplit_failed_moves;

static struct task_struct *mover;
static DECLARE_WAIT_QUEUE_HEAD(news);
static bool has_news;

void elfsplit_wake_mover(void)
{
	WRITE_ONCE(has_news, true);
	wake_up(&news);
}

static bool can_move(const struct elfsplit_placement *placement)
{
	return placement->module && placement->layout.flags & ELFSPLIT_RERANDOMIZE;
}

/* Returns whether there is anything to move. */
static bool move_all(void)
{
	struct elfsplit_placement *placement;
	bool has_any = false;

	list_for_each_entry(placement, &elfsplit_placements, link) {
		if (!can_move(placement))
			continue;
		has_any = true;
		if (elfsplit_add_mapping(placement))
			elfsplit_failed_moves++;
		else
			elfsplit_moves++;
	}
	if (has_any) {
		elfsplit_move_stacks();
		elfsplit_flush();
	}
	return has_any;
}

/* A thread that never leaves its module keeps its first mapping for good. */
static void tell_of_holder(struct elfsplit_placement *placement)
{
	if (!placement->has_told_of_holder)
		pr_notice("%s: a call has stayed in an old mapping for %d seconds; see /sys/kernel/split/status\n",
			  placement->name, TELL_AFTER / HZ);
	placement->has_told_of_holder = true;
}

/* Removes the old mappings that are drained. Returns when to look again, in ms, or 0. */
static unsigned int reap_mappings(void)
{
	struct elfsplit_mapping *mapping, *next;
	struct elfsplit_placement *placement;
	bool has_removed = false;
	unsigned int poll = 0;

	list_for_each_entry(placement, &elfsplit_placements, link) {
		list_for_each_entry_safe(mapping, next, &placement->mappings, link) {
			unsigned long age = jiffies - mapping->retired_at;

			if (list_is_last(&mapping->link, &placement->mappings))
				break;
			if (elfsplit_is_drained(mapping)) {
				elfsplit_remove_mapping(placement, mapping);
				has_removed = true;
				continue;
			}
			poll = min_not_zero(poll, age < HZ ? QUICK_POLL_MS + 0U : SLOW_POLL_MS);
			if (age > TELL_AFTER)
				tell_of_holder(placement);
		}
	}
	if (has_removed)
		elfsplit_flush();
	return poll;
}

static int run(void *unused)
{
	ktime_t last_move = ktime_get();

	set_freezable();
	while (!kthread_should_stop()) {
		ktime_t start = ktime_get(), period, busy, pause = KTIME_MAX;
		bool has_any = true;
		unsigned int poll;

		xchg(&has_news, false);
		period = ms_to_ktime(READ_ONCE(elfsplit_rerandomize_ms));
		mutex_lock(&elfsplit_moving_mutex);
		if (period && start - last_move >= period) {
			has_any = move_all();
			last_move = start;
		}
		poll = reap_mappings();
		if (elfsplit_reap_placements())
			poll = QUICK_POLL_MS;
		if (elfsplit_reap_stacks() || elfsplit_has_lingering_calls())
			poll = poll ?: SLOW_POLL_MS;
		if (elfsplit_stack_count && elfsplit_stock_stacks())
			poll = poll ?: SLOW_POLL_MS;
		mutex_unlock(&elfsplit_moving_mutex);

		busy = ktime_get() - start;
		if (period && has_any)
			pause = last_move + period - start - busy;
		if (poll)
			pause = min(pause, ms_to_ktime(poll));
		/* However long a move takes, the thread uses at most half of a CPU. */
		pause = max(pause, min_t(ktime_t, busy, ms_to_ktime(SLOW_POLL_MS)));
		cond_resched();
		wait_event_interruptible_hrtimeout(news, READ_ONCE(has_news) || kthread_should_stop() ||
						   freezing(current), pause);
		try_to_freeze();
	}
	return 0;
}

int elfsplit_start_mover(void)
{
	mover = kthread_run(run, NULL, "elfsplit");
	return PTR_ERR_OR_ZERO(mover);
}

void elfsplit_stop_mover(void)
{
	kthread_stop(mover);
}
