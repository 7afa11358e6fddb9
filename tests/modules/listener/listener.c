// SPDX-License-Identifier: GPL-2.0
/*
 * Ordinary bugs that spoil a function pointer which the kernel then calls. No check in the module
 * sees them, since listener.ann gives those pointers as plain bytes.
 *
 * Writing a name to /dev/listener runs that case. The parameter "heard" counts the callbacks.
 */

#include <linux/fs.h>
#include <linux/bitmap.h>
#include <linux/ktime.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/notifier.h>
#include <linux/slab.h>
#include <linux/timer.h>
#include <linux/uaccess.h>
#include <linux/wait.h>

#define TIMES 1000

struct listener {
	char label[8];
	struct notifier_block block;
	struct timer_list timer;
	struct wait_queue_entry waiters[2];
	struct wait_queue_head queue;
};

static struct listener *listener;
static int heard;
module_param(heard, int, 0444);

static int on_event(struct notifier_block *block, unsigned long event, void *data)
{
	heard++;
	return NOTIFY_OK;
}

static void on_timer(struct timer_list *timer)
{
	heard += 100;
}

/* It holds a function from the start, and so is guarded. */
static struct notifier_block fixed_block = { .notifier_call = on_event };

static void notify(struct notifier_block *block)
{
	struct raw_notifier_head chain = { .head = RCU_INITIALIZER(block) };

	raw_notifier_call_chain(&chain, 0, NULL);
}

static noinline void set_label(char *label, const char *text)
{
	while (*text)
		WRITE_ONCE(*label++, *text++);
}

static void notify_as(const char *label)
{
	listener->block.notifier_call = on_event;
	set_label(listener->label, label);
	notify(&listener->block);
}

static void wake(struct wait_queue_entry *waiter)
{
	init_waitqueue_head(&listener->queue);
	add_wait_queue(&listener->queue, waiter);
	wake_up(&listener->queue);
}

static void careful(void)
{
	notify_as("short");
	notify(&fixed_block);
}

/* The kernel sets this entry's function, which the module does not import. */
static void kernels_own(void)
{
	init_wait_entry(&listener->waiters[0], 0);
	wake(&listener->waiters[0]);
}

static void long_label(void)
{
	notify_as("a label too long");
}

/* The first entry's function was never the module's to hand out. */
static void copied(void)
{
	init_wait_entry(&listener->waiters[0], 0);
	listener->waiters[1] = listener->waiters[0];
	wake(&listener->waiters[1]);
}

/* A helper that is wrongly annotated writes past the guard. */
static void other_type(void)
{
	unsigned long wrong = (unsigned long)on_timer;

	__bitmap_or((unsigned long *)&fixed_block.notifier_call, &wrong, &wrong, BITS_PER_LONG);
	notify(&fixed_block);
	fixed_block.notifier_call = on_event;
}

static noinline void set_deadline(unsigned long *deadline, unsigned int words)
{
	while (words--)
		WRITE_ONCE(deadline[words], jiffies + 1);
}

static void start_timer(unsigned int words)
{
	timer_setup(&listener->timer, on_timer, 0);
	OPTIMIZER_HIDE_VAR(words);
	set_deadline(&listener->timer.expires, words);
	add_timer(&listener->timer);
}

static void timely(void)
{
	start_timer(1);
}

static void wide_deadline(void)
{
	start_timer(2);
}

/* The best of a few rounds has had no interrupt. */
static void time_calls(const char *kind, struct notifier_block *block)
{
	s64 best = S64_MAX;
	int round, i;

	for (round = 0; round < 10; round++) {
		ktime_t start = ktime_get(), taken;

		for (i = 0; i < TIMES; i++)
			notify(block);
		taken = ktime_get() - start;
		best = min(best, taken);
	}
	pr_info("cost: %s: %lld\n", kind, DIV_ROUND_CLOSEST(best, TIMES));
}

/* For benches/writer_sets_cost.rs. The same call, through words that differ in who may write them. */
static void costs(void)
{
	static const struct notifier_block constant = { .notifier_call = on_event };

	listener->block.notifier_call = on_event;
	time_calls("no module holds anything in its page", (struct notifier_block *)&constant);
	time_calls("a module may write it", &listener->block);
	time_calls("a module may write it, and it is guarded", &fixed_block);
}

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	{ "careful\n", careful },
	{ "kernels-own\n", kernels_own },
	{ "timely\n", timely },
	{ "long-label\n", long_label },
	{ "copied\n", copied },
	{ "other-type\n", other_type },
	{ "wide-deadline\n", wide_deadline },
	{ "costs\n", costs },
};

static ssize_t listener_write(struct file *file, const char __user *from, size_t size, loff_t *place)
{
	char name[32] = "";
	unsigned int i;

	if (size >= sizeof(name) || copy_from_user(name, from, size))
		return -EINVAL;
	for (i = 0; i < ARRAY_SIZE(cases); i++) {
		if (!strcmp(cases[i].name, name)) {
			heard = 0;
			cases[i].run();
			return size;
		}
	}
	return -EINVAL;
}

static const struct file_operations operations = { .owner = THIS_MODULE, .write = listener_write };
static struct miscdevice device = { .minor = MISC_DYNAMIC_MINOR, .name = "listener", .fops = &operations };

static int __init listener_init(void)
{
	listener = kzalloc(sizeof(*listener), GFP_KERNEL);
	return listener ? misc_register(&device) : -ENOMEM;
}

static void __exit listener_exit(void)
{
	misc_deregister(&device);
	timer_delete_sync(&listener->timer);
	kfree(listener);
}

module_init(listener_init);
module_exit(listener_exit);

MODULE_DESCRIPTION("Ordinary bugs for the tests of writer sets");
MODULE_LICENSE("GPL");
