// SPDX-License-Identifier: GPL-2.0
/* The files under /sys/kernel/split. */

#include <linux/fs.h>
#include <linux/kobject.h>
#include <linux/slab.h>
#include <linux/sysfs.h>

#include "carving.h"
#include "moving.h"

static struct kobject *folder;

/* Parses a number with any white space around it. */
static int parse_number(const char *text, unsigned int limit, unsigned int *number)
{
	char *copy = kstrdup(elfsplit_skip_bom(text), GFP_KERNEL);
	int err = copy ? kstrtouint(strim(copy), 10, number) : -ENOMEM;

	kfree(copy);
	return err ?: *number > limit ? -EINVAL : 0;
}

static ssize_t harden_show(struct kobject *object, struct kobj_attribute *file, char *buffer)
{
	return sysfs_emit(buffer, "%d\n", elfsplit_task_is_bound(current) || READ_ONCE(elfsplit_all));
}

static ssize_t harden_store(struct kobject *object, struct kobj_attribute *file, const char *text,
			    size_t size)
{
	unsigned int pid;

	return parse_number(text, INT_MAX, &pid) ?: elfsplit_bind_process(pid) ?: (ssize_t)size;
}

/* Spelled out, as __ATTR() refuses a file that anyone may write. */
static struct kobj_attribute harden_file = {
	.attr = { .name = "harden", .mode = 0666 },
	.show = harden_show,
	.store = harden_store,
};

static ssize_t hdn_all_show(struct kobject *object, struct kobj_attribute *file, char *buffer)
{
	return sysfs_emit(buffer, "%d\n", READ_ONCE(elfsplit_all));
}

static ssize_t hdn_all_store(struct kobject *object, struct kobj_attribute *file, const char *text,
			     size_t size)
{
	unsigned int all;

	return parse_number(text, 1, &all) ?: elfsplit_set_all(all) ?: (ssize_t)size;
}

static struct kobj_attribute all_file = __ATTR_RW(hdn_all);

static ssize_t rerandomize_ms_show(struct kobject *object, struct kobj_attribute *file, char *buffer)
{
	return sysfs_emit(buffer, "%u\n", ELFSPLIT_MOVES ? READ_ONCE(elfsplit_rerandomize_ms) : 0);
}

static ssize_t rerandomize_ms_store(struct kobject *object, struct kobj_attribute *file,
				    const char *text, size_t size)
{
	unsigned int period;
	int err = parse_number(text, INT_MAX, &period);

	if (!ELFSPLIT_MOVES)
		return -EOPNOTSUPP;
	if (err)
		return err;
	WRITE_ONCE(elfsplit_rerandomize_ms, period);
	elfsplit_wake_mover();
	return size;
}

static struct kobj_attribute period_file = __ATTR_RW(rerandomize_ms);

#if ELFSPLIT_CARVES

static ssize_t carve_deadline_ms_show(struct kobject *object, struct kobj_attribute *file, char *buffer)
{
	return sysfs_emit(buffer, "%u\n", READ_ONCE(elfsplit_deadline_ms));
}

static ssize_t carve_deadline_ms_store(struct kobject *object, struct kobj_attribute *file,
				       const char *text, size_t size)
{
	unsigned int deadline;
	int err = parse_number(text, INT_MAX, &deadline);

	if (err || !deadline)
		return err ?: -EINVAL;
	WRITE_ONCE(elfsplit_deadline_ms, deadline);
	return size;
}

static struct kobj_attribute deadline_file = __ATTR_RW(carve_deadline_ms);

static ssize_t carve_meter_show(struct kobject *object, struct kobj_attribute *file, char *buffer)
{
	return sysfs_emit(buffer, "%d\n", READ_ONCE(elfsplit_meters_channel));
}

static ssize_t carve_meter_store(struct kobject *object, struct kobj_attribute *file, const char *text,
				 size_t size)
{
	unsigned int on;

	return parse_number(text, 1, &on) ?: elfsplit_set_metering(on) ?: (ssize_t)size;
}

static struct kobj_attribute meter_file = __ATTR_RW(carve_meter);

#endif

struct list_file {
	struct kobj_attribute file;
	struct elfsplit_binding *binding;
};

static ssize_t list_show(struct kobject *object, struct kobj_attribute *file, char *buffer)
{
	return elfsplit_list_show(container_of(file, struct list_file, file)->binding, buffer, PAGE_SIZE);
}

static ssize_t list_store(struct kobject *object, struct kobj_attribute *file, const char *text,
			  size_t size)
{
	/* sysfs hands a longer text over in parts, of which only the last would stay. */
	if (size >= PAGE_SIZE - 1)
		return -E2BIG;
	if (strlen(text) != size)
		return -EINVAL;
	return elfsplit_list_store(container_of(file, struct list_file, file)->binding, text) ?: (ssize_t)size;
}

static struct list_file list_files[] = {
	{ __ATTR(hdn_uid_list, 0644, list_show, list_store), &elfsplit_users },
	{ __ATTR(hdn_napi_if_list, 0644, list_show, list_store), &elfsplit_interfaces },
	{ __ATTR(hdn_irq_list, 0644, list_show, list_store), &elfsplit_irqs },
};

/* A binary file, since the list of modules can be longer than a page. */
static ssize_t status_read(struct file *file, struct kobject *object, struct bin_attribute *attribute,
			   char *buffer, loff_t offset, size_t size)
{
	char *text = elfsplit_status();
	ssize_t length = text ? memory_read_from_buffer(buffer, size, &offset, text, strlen(text)) : -ENOMEM;

	kvfree(text);
	return length;
}

static BIN_ATTR_RO(status, 0);

int __init elfsplit_sysfs_init(void)
{
	unsigned int i;
	int err;

	folder = kobject_create_and_add("split", kernel_kobj);
	if (!folder)
		return -ENOMEM;
	err = sysfs_create_file(folder, &harden_file.attr) ?:
	      sysfs_create_file(folder, &all_file.attr) ?:
	      sysfs_create_file(folder, &period_file.attr) ?:
	      sysfs_create_bin_file(folder, &bin_attr_status);
#if ELFSPLIT_CARVES
	err = err ?: sysfs_create_file(folder, &deadline_file.attr) ?: sysfs_create_file(folder, &meter_file.attr);
#endif
	for (i = 0; !err && i < ARRAY_SIZE(list_files); i++)
		err = sysfs_create_file(folder, &list_files[i].file.attr);
	if (err)
		elfsplit_sysfs_exit();
	return err;
}

/* Removes the files, and every binding that they can take back. */
void elfsplit_sysfs_exit(void)
{
	unsigned int i;

	kobject_del(folder);
	kobject_put(folder);
	elfsplit_set_all(false);
	for (i = 0; i < ARRAY_SIZE(list_files); i++)
		elfsplit_list_store(list_files[i].binding, "");
}
