// SPDX-License-Identifier: GPL-2.0
/*
 * Counts the calls of chosen functions in modules that are loaded later:
 *
 *	insmod hit_counter.ko functions=romfs:romfs_lookup,ext4:ext4_create
 *	cat /sys/kernel/debug/hit_counter
 *
 * tracefs cannot do this for assembly or for lib/, which have no __fentry__.
 */
#include <linux/debugfs.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/seq_file.h>

#define MAX_FUNCTIONS 64

static char *functions[MAX_FUNCTIONS];
static unsigned int function_count;
module_param_array(functions, charp, &function_count, 0444);
MODULE_PARM_DESC(functions, "MODULE:FUNCTION,...");

/* Only its own module's events change a counter's probe, and those come one at a time. */
static struct counter {
	struct kprobe probe;
	bool placed;
	unsigned int placements;
	atomic_long_t hits;
} counters[MAX_FUNCTIONS];

static struct dentry *report_file;

static int count_hit(struct kprobe *probe, struct pt_regs *regs)
{
	atomic_long_inc(&container_of(probe, struct counter, probe)->hits);
	return 0;
}

static void place(struct counter *counter, const char *function)
{
	int error;

	counter->probe = (struct kprobe){ .symbol_name = function, .pre_handler = count_hit };
	error = register_kprobe(&counter->probe);
	if (WARN(error, "cannot probe %s: error %d\n", function, error))
		return;
	counter->placed = true;
	counter->placements++;
}

static void withdraw(struct counter *counter)
{
	if (counter->placed)
		unregister_kprobe(&counter->probe);
	counter->placed = false;
}

static int on_module_event(struct notifier_block *block, unsigned long state, void *data)
{
	const struct module *module = data;
	unsigned int i;

	for (i = 0; i < function_count; i++) {
		size_t length = str_has_prefix(functions[i], module->name);

		if (!length || functions[i][length] != ':')
			continue;
		if (state == MODULE_STATE_COMING)
			place(&counters[i], functions[i]);
		else if (state == MODULE_STATE_GOING)
			withdraw(&counters[i]);
	}
	return NOTIFY_OK;
}

/* Last in line, when the kernel has finished patching the new module. */
static struct notifier_block module_events = {
	.notifier_call = on_module_event,
	.priority = INT_MIN,
};

/* A line per function: its name, how often it was probed, and how often it ran. */
static int report_show(struct seq_file *file, void *unused)
{
	unsigned int i;

	for (i = 0; i < function_count; i++)
		seq_printf(file, "%s %u %ld\n", functions[i], counters[i].placements,
			   atomic_long_read(&counters[i].hits));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(report);

static int __init hit_counter_init(void)
{
	int error = register_module_notifier(&module_events);

	if (!error)
		report_file = debugfs_create_file("hit_counter", 0444, NULL, NULL, &report_fops);
	return error;
}
module_init(hit_counter_init);

static void __exit hit_counter_exit(void)
{
	unsigned int i;

	debugfs_remove(report_file);
	unregister_module_notifier(&module_events);
	for (i = 0; i < function_count; i++)
		withdraw(&counters[i]);
}
module_exit(hit_counter_exit);

MODULE_DESCRIPTION("Counts calls of functions in other modules, for tests");
MODULE_LICENSE("GPL");
