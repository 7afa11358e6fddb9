// SPDX-License-Identifier: GPL-2.0
/*
 * /dev/elfsplit-record. Opening it starts a recording, and the first read ends it. It then gives a
 * copy of the table of each instrumented module that was loaded at any time in between.
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/fs.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/smp.h>
#include <linux/uaccess.h>

#include "elfsplit.h"
#include "probes.h"

/* For a command that loads and unloads a module without end. */
#define MAX_COPIED	SZ_256M

struct instrumented {
	struct list_head link;
	struct module *module;
	struct elfsplit_table *table;
};

struct copy {
	struct list_head link;
	size_t size;
	char bytes[];
};

/* Guards all that follows, and changes of elfsplit_recording. */
static DEFINE_MUTEX(record_mutex);
static LIST_HEAD(loaded);
static LIST_HEAD(copies);
static size_t copied_size;
/* Why the copies are not complete, or 0. */
static int copy_error;
static bool is_open;

static void keep_copy(const struct elfsplit_table *table)
{
	struct copy *copy;

	copied_size += table->public_size;
	if (copied_size > MAX_COPIED) {
		copy_error = -EFBIG;
		return;
	}
	copy = kvmalloc(struct_size(copy, bytes, table->public_size), GFP_KERNEL);
	if (!copy) {
		copy_error = -ENOMEM;
		return;
	}
	copy->size = table->public_size;
	memcpy(copy->bytes, table, copy->size);
	list_add_tail(&copy->link, &copies);
}

static struct instrumented *find(struct module *module)
{
	struct instrumented *known;

	list_for_each_entry(known, &loaded, link) {
		if (known->module == module)
			return known;
	}
	return NULL;
}

/* Before the module's init function runs. */
int elfsplit_record_add(struct module *module, struct elfsplit_table *table)
{
	struct instrumented *new;

	if (table->version != ELFSPLIT_PROBES_VERSION) {
		pr_err("%s is in version %u of the instrumented format, and needs a newer elfsplit.ko\n",
		       module->name, table->version);
		return -ENOEXEC;
	}
	new = kzalloc(sizeof(*new), GFP_KERNEL);
	if (!new)
		return -ENOMEM;
	new->module = module;
	new->table = table;
	elfsplit_sort_targets(table);
	mutex_lock(&record_mutex);
	list_add_tail(&new->link, &loaded);
	mutex_unlock(&record_mutex);
	return 0;
}

/* For any module: after its init function, or after its exit function. */
void elfsplit_record_note(struct module *module, unsigned long state)
{
	struct instrumented *known;

	mutex_lock(&record_mutex);
	known = find(module);
	if (known && state == MODULE_STATE_LIVE) {
		elfsplit_forget_init_targets(known->table, module);
	} else if (known && state == MODULE_STATE_GOING) {
		if (elfsplit_recording)
			keep_copy(known->table);
		list_del(&known->link);
		kfree(known);
	}
	mutex_unlock(&record_mutex);
}

static int start(void)
{
	struct elfsplit_walk __percpu *walks;
	struct instrumented *known;

	if (is_open)
		return -EBUSY;
	walks = elfsplit_alloc_walks();
	if (!walks)
		return -ENOMEM;
	list_for_each_entry(known, &loaded, link)
		elfsplit_reset_counts(known->table);
	is_open = true;
	/* A probe that sees it also sees the counts at zero. */
	smp_store_release(&elfsplit_recording, walks);
	return 0;
}

/* Returns whether a recording ran. No probe is at work afterwards. */
static bool stop(void)
{
	struct elfsplit_walk __percpu *walks = elfsplit_recording;

	if (!walks)
		return false;
	WRITE_ONCE(elfsplit_recording, NULL);
	kick_all_cpus_sync();
	free_percpu(walks);
	return true;
}

static int record_open(struct inode *inode, struct file *file)
{
	int err;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	mutex_lock(&record_mutex);
	err = start();
	mutex_unlock(&record_mutex);
	return err ?: nonseekable_open(inode, file);
}

static ssize_t read_copies(char __user *buffer, size_t size, loff_t *position)
{
	loff_t offset = *position;
	struct copy *copy;
	ssize_t done;

	list_for_each_entry(copy, &copies, link) {
		if (offset < copy->size) {
			done = simple_read_from_buffer(buffer, size, &offset, copy->bytes, copy->size);
			*position += max_t(ssize_t, done, 0);
			return done;
		}
		offset -= copy->size;
	}
	return 0;
}

static ssize_t record_read(struct file *file, char __user *buffer, size_t size, loff_t *position)
{
	struct instrumented *known;
	ssize_t done;

	mutex_lock(&record_mutex);
	if (stop()) {
		list_for_each_entry(known, &loaded, link)
			keep_copy(known->table);
	}
	done = copy_error ?: read_copies(buffer, size, position);
	mutex_unlock(&record_mutex);
	return done;
}

static int record_release(struct inode *inode, struct file *file)
{
	struct copy *copy, *next;

	mutex_lock(&record_mutex);
	stop();
	list_for_each_entry_safe(copy, next, &copies, link)
		kvfree(copy);
	INIT_LIST_HEAD(&copies);
	copied_size = 0;
	copy_error = 0;
	is_open = false;
	mutex_unlock(&record_mutex);
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = record_open,
	.read = record_read,
	.release = record_release,
};

struct miscdevice elfsplit_record_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "elfsplit-record",
	.fops = &operations,
	.mode = 0600,
};
