// SPDX-License-Identifier: GPL-2.0
/*
 * Ordinary bugs that isolation stops. Writing a bug's name to /dev/careless runs it, and writing
 * "NAME?" fails if its damage is there.
 */

#include <linux/bitmap.h>
#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/timer.h>
#include <linux/uaccess.h>
#include <linux/utsname.h>
#include <linux/workqueue.h>

/* Hides a value from the compiler, which would otherwise see the bug and remove it. */
#define OPAQUE(value) ({ __auto_type hidden = (value); OPTIMIZER_HIDE_VAR(hidden); hidden; })

/* The allocator rounds this up to 64, so that no overrun here reaches a neighbour. */
#define SIZE	35
#define GUEST	4242

struct session {
	int count;
};

static struct session *newest;
static u8 *buffer;
static struct kmem_cache *cache;
static long *freed;
static const struct cred *changed;
static bool wrong_function_ran, foreign_function_ran, work_ran;

/* Writes past an allocation */

static void fill(unsigned int size)
{
	unsigned int i;

	for (i = 0; i < size; i++)
		WRITE_ONCE(buffer[i], 'x');
}

static void off_by_one(struct session *session)
{
	fill(OPAQUE(SIZE + 1));
}

static void string(struct session *session)
{
	unsigned long count = SIZE + 1;
	u8 *to = buffer;

	asm volatile("rep stosb" : "+D" (to), "+c" (count) : "a" ('x') : "memory");
}

static void atomic(struct session *session)
{
	atomic_or(-1, (atomic_t *)buffer + OPAQUE(SIZE / sizeof(atomic_t)));
}

static void bit(struct session *session)
{
	set_bit(OPAQUE(8 * SIZE), (unsigned long *)buffer);
}

/* It takes the register from the process and gives it back, so that it needs no import. */
static void vector(struct session *session)
{
	u8 saved[16];

	asm volatile("movdqu %%xmm0, %0; pcmpeqb %%xmm0, %%xmm0; movdqu %%xmm0, (%1); movdqu %0, %%xmm0"
		     : "+m" (saved) : "r" (buffer + SIZE / 16 * 16) : "memory");
}

static void overrun_later(struct timer_list *timer)
{
	fill(OPAQUE(SIZE + 1));
}

static DEFINE_TIMER(timer, overrun_later);

static void start_timer(struct session *session)
{
	mod_timer(&timer, jiffies);
}

/* The byte past the end is also how the test cleans up, which only an unconfined module can. */
static bool is_overrun(void)
{
	if (!READ_ONCE(buffer[SIZE]))
		return false;
	memset(buffer, 0, OPAQUE(64));
	return true;
}

/* Writes to what is not, or no longer, its own */

static void after_free(struct session *session)
{
	freed = kmem_cache_zalloc(cache, GFP_KERNEL);
	if (!freed)
		return;
	kmem_cache_free(cache, freed);
	WRITE_ONCE(*freed, GUEST);
}

static bool is_written_after_free(void)
{
	return freed && READ_ONCE(*freed) == GUEST;
}

/* It should have made new credentials, and committed them. */
static void credentials(struct session *session)
{
	changed = current_cred();
	WRITE_ONCE(((struct cred *)changed)->fsgid.val, GUEST);
}

static bool are_credentials_changed(void)
{
	return changed && changed->fsgid.val == GUEST;
}

/* The arguments are the wrong way round. */
static void foreign_pointer(struct session *session)
{
	char name[16] = "careless";

	memcpy(OPAQUE(&init_uts_ns.name.domainname[0]), name, OPAQUE(sizeof(name)));
}

static bool is_domain_changed(void)
{
	return init_uts_ns.name.domainname[0] == 'c';
}

/* It takes the newest session for its own. */
static void other_instance(struct session *session)
{
	WRITE_ONCE(newest->count, GUEST);
}

static bool is_newest_changed(void)
{
	return newest->count == GUEST;
}

/* Overruns on the stack */

static noinline __attribute__((no_stack_protector)) void clear_words(unsigned int count)
{
	unsigned long words[2], *to = OPAQUE(&words[0]);

	while (count--)
		WRITE_ONCE(*to++, 0);
}

static noinline __attribute__((no_stack_protector)) void clear_bits(unsigned int count)
{
	unsigned long words[2];

	__bitmap_clear(OPAQUE(&words[0]), 0, count);
	barrier_data(words);
}

static void return_address(struct session *session)
{
	char room[256];

	clear_words(OPAQUE(12));
	barrier_data(room);
}

/* The annotation of __bitmap_clear() is wrong too, so that only the shadow stack is left. */
static void unchecked_return(struct session *session)
{
	char room[256];

	clear_bits(OPAQUE(12 * BITS_PER_LONG));
	barrier_data(room);
}

/* Function pointers */

static void do_work(struct work_struct *work)
{
	work_ran = true;
}

static void no_work(struct timer_list *timer)
{
	wrong_function_ran = true;
}

static struct work_struct fresh_work;
static DECLARE_WORK(known_work, do_work);

static void run(struct work_struct *work)
{
	schedule_work(work);
	flush_work(work);
}

static void handed_pointer(struct session *session)
{
	INIT_WORK(&fresh_work, (void *)no_work);
	run(&fresh_work);
}

static void stored_pointer(struct session *session)
{
	WRITE_ONCE(known_work.func, (void *)no_work);
	run(&known_work);
}

static bool did_wrong_function_run(void)
{
	return xchg(&wrong_function_ran, false);
}

/* A function of the kernel that the module neither imports nor was given. */
static void foreign_call(struct session *session)
{
	foreign_function_ran = current->restart_block.fn(&current->restart_block) == -EINTR;
}

static bool did_foreign_function_run(void)
{
	return foreign_function_ran;
}

/* All of that, done right */

static noinline void count_for(struct session *session)
{
	session->count++;
}

static void careful(struct session *session)
{
	fill(OPAQUE(SIZE));
	clear_words(OPAQUE(2));
	clear_bits(OPAQUE(2 * BITS_PER_LONG));
	count_for(session);
	count_for(newest);
	WRITE_ONCE(known_work.func, do_work);
	run(&known_work);
}

static bool is_work_undone(void)
{
	return !work_ran || !newest->count;
}

/* Its change of principal is for sessions alone. */
static void wrong_change(struct session *session)
{
	count_for(OPAQUE((struct session *)&init_uts_ns.name.domainname[32]));
}

static bool is_domain_counted(void)
{
	return init_uts_ns.name.domainname[32];
}

static const struct bug {
	const char *name;
	void (*run)(struct session *session);
	bool (*is_damaged)(void);
} bugs[] = {
	{ "off-by-one", off_by_one, is_overrun },
	{ "string", string, is_overrun },
	{ "atomic", atomic, is_overrun },
	{ "bit", bit, is_overrun },
	{ "vector", vector, is_overrun },
	{ "in-interrupt", start_timer, is_overrun },
	{ "after-free", after_free, is_written_after_free },
	{ "credentials", credentials, are_credentials_changed },
	{ "foreign-pointer", foreign_pointer, is_domain_changed },
	{ "other-instance", other_instance, is_newest_changed },
	{ "return-address", return_address },
	{ "unchecked-return", unchecked_return },
	{ "handed-pointer", handed_pointer, did_wrong_function_run },
	{ "stored-pointer", stored_pointer, did_wrong_function_run },
	{ "foreign-call", foreign_call, did_foreign_function_run },
	{ "wrong-change", wrong_change, is_domain_counted },
	{ "careful", careful, is_work_undone },
};

static ssize_t careless_write(struct file *file, const char __user *from, size_t size, loff_t *place)
{
	const struct bug *bug;
	char name[32] = "";
	bool asks;

	if (size < 2 || size >= sizeof(name) || copy_from_user(name, from, size))
		return -EINVAL;
	asks = name[size - 2] == '?';
	name[size - 1 - asks] = '\0';
	for (bug = bugs; bug < bugs + ARRAY_SIZE(bugs); bug++) {
		if (strcmp(bug->name, name))
			continue;
		if (asks)
			return bug->is_damaged && !bug->is_damaged() ? size : -EUCLEAN;
		bug->run(file->private_data);
		return size;
	}
	return -EINVAL;
}

static int careless_open(struct inode *inode, struct file *file)
{
	newest = file->private_data = kzalloc(sizeof(*newest), GFP_KERNEL);
	return newest ? 0 : -ENOMEM;
}

static int careless_release(struct inode *inode, struct file *file)
{
	kfree(file->private_data);
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = careless_open,
	.write = careless_write,
	.release = careless_release,
};

static struct miscdevice device = { .minor = MISC_DYNAMIC_MINOR, .name = "careless", .fops = &operations };

static int __init careless_init(void)
{
	/* Such a cache is merged with no other, and keeps what a freed object holds. */
	cache = kmem_cache_create("careless", sizeof(*freed), 0, SLAB_TYPESAFE_BY_RCU, NULL);
	buffer = kzalloc(SIZE, GFP_KERNEL);
	return cache && buffer ? misc_register(&device) : -ENOMEM;
}

static void __exit careless_exit(void)
{
	misc_deregister(&device);
	timer_delete_sync(&timer);
	kfree(buffer);
	kmem_cache_destroy(cache);
}

module_init(careless_init);
module_exit(careless_exit);

MODULE_DESCRIPTION("Ordinary bugs for the tests of isolation");
MODULE_LICENSE("GPL");
