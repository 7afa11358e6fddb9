// SPDX-License-Identifier: GPL-2.0
/* A driver of which applications use only a part. The other part has a bug. */

#include <linux/delay.h>
#include <linux/hrtimer.h>
#include <linux/interrupt.h>
#include <linux/jump_label.h>
#include <linux/miscdevice.h>
#include <linux/workqueue.h>

#include "specimen.h"

#define SLOTS 4

static struct {
	int slots[SLOTS];
	int quota;
} settings = { .quota = 10 };

/* The bug: it takes one slot too many. */
static long viewed_ioctl(struct file *file, unsigned int request, unsigned long slot)
{
	int *slots = settings.slots;

	if (slot > SLOTS)
		return -EINVAL;
	OPTIMIZER_HIDE_VAR(slots);
	slots[slot] = 99;
	return 0;
}

static ssize_t viewed_read(struct file *file, char __user *bytes, size_t size, loff_t *offset)
{
	char text[16];

	return simple_read_from_buffer(bytes, size, offset, text, sprintf(text, "%d\n", settings.quota));
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.read = viewed_read,
	.unlocked_ioctl = viewed_ioctl,
};

static struct miscdevice device = { .minor = MISC_DYNAMIC_MINOR, .name = "viewed", .fops = &operations };

/* Set from outside, so that the same system calls reach other code. */
static bool is_unusual;
module_param(is_unusual, bool, 0644);
static int rare_calls;
module_param(rare_calls, int, 0444);

static noinline void viewed_rare(void)
{
	rare_calls++;
}

static DEFINE_MUTEX(mutex);
static DEFINE_SPINLOCK(lock);

CASE(locked)
{
	mutex_lock(&mutex);
	spin_lock_irq(&lock);
	if (READ_ONCE(is_unusual))
		viewed_rare();
	spin_unlock_irq(&lock);
	mutex_unlock(&mutex);
	seq_puts(out, "unlocked\n");
	return 0;
}

static bool has_fired;

static enum hrtimer_restart viewed_tick(struct hrtimer *timer)
{
	if (READ_ONCE(is_unusual))
		viewed_rare();
	WRITE_ONCE(has_fired, true);
	return HRTIMER_NORESTART;
}

/* The interrupt comes while the reader runs, and so on its view. */
CASE(interrupted)
{
	static struct hrtimer timer;

	has_fired = false;
	hrtimer_init(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	timer.function = viewed_tick;
	preempt_disable();
	hrtimer_start(&timer, NSEC_PER_MSEC, HRTIMER_MODE_REL_PINNED_HARD);
	while (!READ_ONCE(has_fired))
		cpu_relax();
	preempt_enable();
	hrtimer_cancel(&timer);
	seq_puts(out, "fired\n");
	return 0;
}

static const char *seen[3];

static __always_inline const char *look(void)
{
	const u8 *code = (const u8 *)viewed_ioctl;

	OPTIMIZER_HIDE_VAR(code);
	return *code == 0xcc ? "masked" : "whole";
}

static void look_in_softirq(struct tasklet_struct *tasklet)
{
	seen[1] = look();
}

static void look_in_thread(struct work_struct *work)
{
	seen[2] = look();
}

/* What the reader has of the ioctl, and a softirq on top of it, and the thread that follows it. */
CASE(text)
{
	static DECLARE_TASKLET(tasklet, look_in_softirq);
	static DECLARE_WORK(work, look_in_thread);

	local_bh_disable();
	tasklet_schedule(&tasklet);
	local_bh_enable();
	tasklet_kill(&tasklet);
	schedule_work_on(raw_smp_processor_id(), &work);
	flush_work(&work);
	seen[0] = look();
	seq_printf(out, "%s %s %s\n", seen[0], seen[1], seen[2]);
	return 0;
}

static DEFINE_STATIC_KEY_FALSE(key);

static noinline const char *viewed_label(void)
{
	return static_branch_unlikely(&key) ? "on\n" : "off\n";
}

CASE(label)
{
	seq_puts(out, viewed_label());
	return 0;
}

/* The reader patches the kernel itself, and code that it does not have too. */
CASE(flip)
{
	static_branch_enable(&key);
	static_branch_disable(&key);
	seq_puts(out, "flipped\n");
	return 0;
}

CASE(turn_on)
{
	static_branch_enable(&key);
	return 0;
}

static const struct specimen_case cases[] = {
	LISTED(locked), LISTED(interrupted), LISTED(text), LISTED(label), LISTED(flip), LISTED(turn_on),
};

static int __init viewed_init(void)
{
	return add_cases(cases, ARRAY_SIZE(cases)) ?: misc_register(&device);
}

static void __exit viewed_exit(void)
{
	misc_deregister(&device);
	remove_proc_subtree(KBUILD_MODNAME, NULL);
}

module_init(viewed_init);
module_exit(viewed_exit);
MODULE_DESCRIPTION("A driver of which applications use only a part");
MODULE_LICENSE("GPL");
