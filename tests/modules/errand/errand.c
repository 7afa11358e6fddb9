// SPDX-License-Identifier: GPL-2.0
/*
 * Writing a job's name to /dev/errand runs it, and leaves its value in the parameter "result". The tests
 * carve out the functions whose names begin with "moved". Some jobs have an ordinary bug.
 */

#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/uaccess.h>

#define APART static __attribute__((noipa))
#define SIZE 64

static long result, locked_count, steps;
module_param(result, long, 0444);
module_param(steps, long, 0444);
/* Of an allocation that no moved code gets, and of a function that none calls. */
static unsigned long private_address, private_function;
module_param(private_address, ulong, 0444);
module_param(private_function, ulong, 0444);

static DEFINE_MUTEX(mutex);
static DEFINE_SPINLOCK(spinlock);
static DECLARE_WAIT_QUEUE_HEAD(queue);
static DEFINE_STATIC_KEY_FALSE(key);
static atomic_t atomic_count;
static unsigned long bits[4], swapped_count;
static bool has_rung;
static char *blocks[256], *own, *neighbour;
/* From the one to the other: SIZE, unless the allocator leaves gaps. */
static long stride = PAGE_SIZE;

APART long moved_nest(long depth);

APART long kept_nest(long depth)
{
	return 3 * moved_nest(depth) + 1;
}

APART long moved_nest(long depth)
{
	return depth ? kept_nest(depth - 1) + depth : 1;
}

APART long kept_nine(long a, long b, long c, long d, long e, long f, long g, const long *h, long i)
{
	return (((((((a * 3 + b) * 3 + c) * 3 + d) * 3 + e) * 3 + f) * 3 + g) * 3 + *h) * 3 + i;
}

APART long moved_nine(long a, long b, long c, long d, long e, long f, long g, const long *h, long i)
{
	return kept_nine(i, *h, g, f, e, d, c, &b, a) + 1;
}

APART long moved_lengths(int count, ...)
{
	va_list texts;
	long sum = 0;

	va_start(texts, count);
	while (count--)
		sum = 10 * sum + strlen(va_arg(texts, char *));
	va_end(texts);
	return sum;
}

APART long arguments(void)
{
	long eight = 8;

	return moved_nine(1, 2, 3, 4, 5, 6, 7, &eight, 9) + moved_lengths(8, "a", "bb", "c", "ddd", "", "f", "gg", "hhhh");
}

APART int moved_compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

static long (*operations[])(long) = { moved_nest, kept_nest, moved_nest };

APART long moved_pointers(void)
{
	int numbers[] = { 5, 1, 4, 2, 3 };
	long sum = 0;
	int i;

	sort(numbers, ARRAY_SIZE(numbers), sizeof(int), moved_compare, NULL);
	for (i = 0; i < ARRAY_SIZE(numbers); i++)
		sum = 100 * sum + READ_ONCE(operations[i % 3])(numbers[i] / 2);
	return sum;
}

static __always_inline long count(void)
{
	int round, bit;

	for (round = 0; round < 100; round++) {
		unsigned long old = READ_ONCE(swapped_count);
		long seen;

		mutex_lock(&mutex);
		seen = READ_ONCE(locked_count);
		yield();
		WRITE_ONCE(locked_count, seen + 1);
		mutex_unlock(&mutex);
		atomic_add_return(1, &atomic_count);
		while (!try_cmpxchg(&swapped_count, &old, old + 1))
			;
		bit = 7 * round % 256;
		change_bit(bit, bits);
	}
	return 0;
}

APART long moved_count(void)
{
	return count();
}

APART long kept_count(void)
{
	return count();
}

/* After an odd number of counts, each of their 100 bits is set. */
APART long totals(void)
{
	return ((locked_count * 10000 + atomic_read(&atomic_count)) * 10000 + swapped_count) * 10000 + bitmap_weight(bits, 256);
}

struct bell {
	struct delayed_work work;
	struct completion done;
};

APART void ring(struct work_struct *work)
{
	WRITE_ONCE(has_rung, true);
	wake_up(&queue);
	complete(&container_of(work, struct bell, work.work)->done);
}

APART long moved_wait(void)
{
	unsigned long start = jiffies;
	struct bell bell;

	WRITE_ONCE(has_rung, false);
	init_completion(&bell.done);
	INIT_DELAYED_WORK_ONSTACK(&bell.work, ring);
	schedule_delayed_work(&bell.work, HZ / 10);
	wait_event(queue, READ_ONCE(has_rung));
	wait_for_completion(&bell.done);
	flush_delayed_work(&bell.work);
	set_current_state(TASK_UNINTERRUPTIBLE);
	return schedule_timeout(HZ / 10) * 10 + time_after_eq(jiffies, start + HZ / 5);
}

APART void add_ten(atomic_t *counter)
{
	atomic_add(10, counter);
}

static atomic_t *shared_counter;

APART long moved_share(void)
{
	atomic_t counter = ATOMIC_INIT(1);

	WRITE_ONCE(shared_counter, &counter);
	atomic_inc(&counter);
	add_ten(READ_ONCE(shared_counter));
	return atomic_inc_return(&counter);
}

APART void rest(void)
{
}

APART long moved_toil(void)
{
	unsigned long end = jiffies + 3 * HZ;

	while (time_before(jiffies, end))
		rest();
	return 3;
}

APART long moved_poll(void)
{
	while (READ_ONCE(steps) >= 0)
		msleep(50);
	return 0;
}

static const char *unset_text;

APART long moved_measure(void)
{
	return strlen(READ_ONCE(unset_text)) + 1;
}

struct item {
	struct list_head link;
	char text[200];
};

APART long moved_text(const struct item *item)
{
	return strlen(item->text) + item->text[5];
}

APART long moved_memory(void)
{
	struct item first = {}, *item, *second = kmalloc(sizeof(*second), GFP_KERNEL);
	LIST_HEAD(items);
	long sum = 0;

	if (!second)
		return -ENOMEM;
	snprintf(first.text, sizeof(first.text), "%s %d %d %d %s", current->comm, 1, 2, 3, "last");
	*second = first;
	memmove(second->text + 3, second->text, strlen(first.text) + 1);
	list_add(&first.link, &items);
	list_add(&second->link, &items);
	list_for_each_entry(item, &items, link)
		sum = 1000 * sum + moved_text(item);
	list_del(&second->link);
	kfree(second);
	return sum;
}

APART long moved_is_on(void)
{
	return static_branch_unlikely(&key) + 2 * static_branch_likely(&key);
}

APART long switches(void)
{
	long off = moved_is_on(), on;

	static_branch_enable(&key);
	on = moved_is_on();
	static_branch_disable(&key);
	return 10 * on + off;
}

APART long moved_slow(void)
{
	long before = ++steps;

	msleep(2000);
	return 10 * before + ++steps;
}

APART long moved_null(void)
{
	long *absent = NULL;

	OPTIMIZER_HIDE_VAR(absent);
	mutex_lock(&mutex);
	locked_count = *absent;
	mutex_unlock(&mutex);
	return 0;
}

APART long moved_overrun(void)
{
	WRITE_ONCE(own[stride], 1);
	return 0;
}

APART long damage(void)
{
	return neighbour[0];
}

APART long moved_divide(void)
{
	return 100 / READ_ONCE(bits[3]) >> READ_ONCE(bits[2]);
}

APART long divide(void)
{
	bitmap_zero(bits, 256);
	return moved_divide();
}

APART long moved_spin(void)
{
	unsigned int number = 1;

	for (; number; number += 2)
		OPTIMIZER_HIDE_VAR(number);
	return 0;
}

APART long under_spinlock(void)
{
	long value;

	spin_lock(&spinlock);
	value = moved_nest(0);
	spin_unlock(&spinlock);
	return value;
}

APART long nest(void)
{
	return moved_nest(8);
}

APART long private(void)
{
	return neighbour[0] = 1;
}

static const struct job {
	const char *name;
	long (*run)(void);
} jobs[] = {
	{ "nest", nest }, { "arguments", arguments }, { "pointers", moved_pointers }, { "count", moved_count },
	{ "count-kept", kept_count }, { "totals", totals }, { "wait", moved_wait }, { "memory", moved_memory },
	{ "switches", switches }, { "slow", moved_slow }, { "null", moved_null }, { "overrun", moved_overrun },
	{ "damage", damage }, { "divide", divide }, { "spin", moved_spin }, { "atomic", under_spinlock },
	{ "share", moved_share }, { "toil", moved_toil }, { "measure", moved_measure }, { "poll", moved_poll },
};

APART long moved_read_name(char *name, const char __user *text, size_t size)
{
	size_t i;

	for (i = 0; i < size; i++) {
		if (get_user(name[i], text + i))
			return -EFAULT;
	}
	return 0;
}

static ssize_t errand_write(struct file *file, const char __user *text, size_t size, loff_t *offset)
{
	long value = -EINVAL;
	char name[16] = "";
	int i;

	if (size < sizeof(name))
		value = moved_read_name(name, text, size);
	if (value)
		return value;
	for (value = -EINVAL, i = 0; i < ARRAY_SIZE(jobs); i++) {
		if (sysfs_streq(name, jobs[i].name))
			value = jobs[i].run();
	}
	WRITE_ONCE(result, value);
	return value < 0 ? value : size;
}

static const struct file_operations file_operations = { .owner = THIS_MODULE, .write = errand_write };
static struct miscdevice device = { .minor = MISC_DYNAMIC_MINOR, .name = "errand", .fops = &file_operations };

static void free_blocks(void)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(blocks); i++)
		kfree(blocks[i]);
}

static int __init errand_init(void)
{
	int i, j, err;

	for (i = 0; i < ARRAY_SIZE(blocks); i++)
		blocks[i] = kzalloc(SIZE, GFP_KERNEL);
	for (i = 0; i < ARRAY_SIZE(blocks); i++) {
		for (j = 0; j < ARRAY_SIZE(blocks); j++) {
			if (blocks[i] && blocks[j] > blocks[i] && blocks[j] - blocks[i] < stride) {
				stride = blocks[j] - blocks[i];
				own = blocks[i];
				neighbour = blocks[j];
			}
		}
	}
	private_address = (unsigned long)neighbour;
	private_function = (unsigned long)private;
	err = own ? misc_register(&device) : -ENOMEM;
	if (err)
		free_blocks();
	return err;
}

static void __exit errand_exit(void)
{
	misc_deregister(&device);
	free_blocks();
}

module_init(errand_init);
module_exit(errand_exit);

MODULE_DESCRIPTION("Has a job for each thing that moved code must be able to do");
MODULE_LICENSE("GPL");
