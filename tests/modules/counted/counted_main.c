// SPDX-License-Identifier: GPL-2.0
/* Writing N to /proc/counted makes N rounds of calls whose counts, bytes and contexts are known. */

#include <linux/io.h>
#include <linux/irq_work.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/sort.h>

/* Keeps a function's name, its prototype and every call of it. */
#define KEPT static __attribute__((noipa))

long if_odd(long number);
long on_odd(long number);
long through_memory(void);

struct node {
	struct node *next;
	/* The kernel's structure is a handle here. */
	struct module *owner;
	char payload[48];
};

struct packet {
	void *data;
	u16 length;
	const char *name;
};

struct pair {
	struct node *node;
	long number;
};

static struct node ring[3], chain[300];
static struct node *volatile gift = ring;
static u8 buffer[100];
static struct packet packet = { buffer, 10, "name" };
static void __iomem *device;
static DEFINE_SPINLOCK(lock);

/* Used by both ends of a call. */
static long tally[5];
static struct node *first_node = ring;

KEPT long leaf(long number)
{
	return number + 1;
}

long on_odd(long number)
{
	return number;
}

KEPT long tail_caller(long number)
{
	return leaf(number * 2);
}

KEPT long recurse(long depth)
{
	long result = depth ? recurse(depth - 1) : 0;

	barrier();
	return result + 1;
}

KEPT long left(long number)
{
	return number;
}

KEPT long right(long number)
{
	return -number;
}

KEPT unsigned long dispatch(long round)
{
	static long (*const volatile targets[])(long) = { left, right, right, (void *)int_sqrt };
	long result = targets[round % 4](round);

	barrier();
	return result;
}

/* The kernel calls it, and so does the module. */
KEPT int compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

KEPT void sorter(void)
{
	int numbers[] = { 2, 1 };

	compare(numbers, numbers + 1);
	compare(numbers, numbers + 1);
	sort(numbers, 2, sizeof(int), compare, NULL);
}

KEPT void under_lock(void) {}
KEPT void after_lock(void) {}
KEPT void under_rcu(void) {}
KEPT void in_interrupt_too(void) {}

KEPT void locker(void)
{
	spin_lock(&lock);
	under_lock();
	spin_unlock(&lock);
	rcu_read_lock();
	under_rcu();
	rcu_read_unlock();
	after_lock();
}

KEPT void on_interrupt(struct irq_work *work)
{
	in_interrupt_too();
}

KEPT void interrupter(void)
{
	struct irq_work work = IRQ_WORK_INIT(on_interrupt);

	irq_work_queue(&work);
	irq_work_sync(&work);
}

KEPT void takes_ring(struct node *node, struct node *again) {}
KEPT void takes_chain(struct node *node) {}
KEPT void takes_packet(struct packet *packet) {}
KEPT void takes_buffer(void *data, int length) {}
KEPT void takes_unhinted(void *data) {}
KEPT void takes_pair(int first, struct pair pair) {}
KEPT void takes_junk(struct node *null, struct node *error, struct node *poison, struct node *io) {}
KEPT void takes_seven(long a, long b, long c, long d, long e, long f, const char *seventh) {}

KEPT void passes_seven(long a, long b, long c, long d, long e, long f, const char *seventh)
{
	takes_seven(a, b, c, d, e, f, seventh);
}

KEPT struct node *gives_ring(void)
{
	return gift;
}

KEPT struct node *tail_gives_ring(void)
{
	return gives_ring();
}

KEPT void shares_callee(void)
{
	tally[1] += !!first_node;
}

KEPT void shares_caller(void)
{
	tally[4] += !!first_node;
	shares_callee();
}

KEPT void passer(void)
{
	takes_ring(&ring[0], &ring[1]);
	takes_packet(&packet);
	takes_buffer(buffer, 33);
	takes_unhinted(buffer);
	takes_pair(0, (struct pair){ ring });
	takes_junk(NULL, ERR_PTR(-EIO), LIST_POISON1, (struct node __force *)device);
	passes_seven(1, 2, 3, 4, 5, 6, "seventh");
	gives_ring();
	tail_gives_ring();
	shares_caller();
}

KEPT bool one_round(long round)
{
	bool is_right = leaf(1) + leaf(2) + tail_caller(3) == 12 && recurse(4) == 5;

	dispatch(round);
	sorter();
	locker();
	passer();
	return is_right && if_odd(round) == round && through_memory() == 8;
}

static ssize_t counted_write(struct file *file, const char __user *text, size_t size, loff_t *position)
{
	long rounds, round;
	int err = kstrtol_from_user(text, size, 10, &rounds);

	if (err)
		return err;
	for (round = 0; round < rounds; round++) {
		if (!one_round(round))
			return -EBADMSG;
		cond_resched();
	}
	interrupter();
	takes_chain(chain);
	return size;
}

static const struct proc_ops operations = { .proc_write = counted_write };

static int __init counted_init(void)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(ring); i++)
		ring[i] = (struct node){ &ring[(i + 1) % ARRAY_SIZE(ring)], THIS_MODULE };
	for (i = 1; i < ARRAY_SIZE(chain); i++)
		chain[i - 1].next = &chain[i];
	WRITE_ONCE(first_node, ring);
	/* The HPET's registers, which nothing here reads. */
	device = ioremap(0xfed00000, PAGE_SIZE);
	if (!device)
		return -ENOMEM;
	if (proc_create("counted", 0200, NULL, &operations))
		return 0;
	iounmap(device);
	return -ENOMEM;
}

static void __exit counted_exit(void)
{
	remove_proc_entry("counted", NULL);
	iounmap(device);
}

module_init(counted_init);
module_exit(counted_exit);

MODULE_DESCRIPTION("Calls whose counts, bytes and contexts are known");
MODULE_LICENSE("GPL");
