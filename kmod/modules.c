// SPDX-License-Identifier: GPL-2.0
/* Keeps the list of split modules that are loaded. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/rculist.h>
#include <linux/slab.h>

#include "elfsplit.h"

#define SPLIT_FORMAT_VERSION 1

LIST_HEAD(elfsplit_modules);
DEFINE_MUTEX(elfsplit_modules_mutex);

/* The caller holds the RCU read lock, or runs in the module. */
struct elfsplit_module *elfsplit_module_at(unsigned long address)
{
	struct elfsplit_module *split;

	list_for_each_entry_lockless(split, &elfsplit_modules, link) {
		if (within_module_core(address, split->module))
			return split;
	}
	return NULL;
}

/* The same, if the address is in the hardened copy. */
struct elfsplit_module *elfsplit_module_hardened_at(unsigned long address)
{
	struct elfsplit_module *split = elfsplit_module_at(address);

	if (split && address >= split->descriptor->hardened_start &&
	    address < split->descriptor->hardened_end)
		return split;
	return NULL;
}

/* While a module is coming it has all its symbols, whatever kallsyms keeps later. */
static const struct elfsplit_descriptor *find_descriptor(struct module *module)
{
	const struct mod_kallsyms *symbols = rcu_dereference_protected(module->kallsyms, true);
	unsigned int i;

	for (i = 0; i < symbols->num_symtab; i++) {
		if (!strcmp(symbols->strtab + symbols->symtab[i].st_name, "__elfsplit_descriptor"))
			return (const struct elfsplit_descriptor *)symbols->symtab[i].st_value;
	}
	return NULL;
}

static bool uses_us(struct module *module)
{
#ifdef CONFIG_MODULE_UNLOAD
	struct module_use *use;

	/* Only its own load adds to a module's list, and that is past the symbols. */
	list_for_each_entry(use, &module->target_list, target_list) {
		if (use->target == THIS_MODULE)
			return true;
	}
#endif
	return false;
}

static int add(struct module *module)
{
	const struct elfsplit_descriptor *descriptor = find_descriptor(module);
	struct elfsplit_module *split;

	if (!descriptor && !uses_us(module))
		return 0;
	if (!descriptor) {
		pr_err("%s has lost its local symbols; strip only debug information\n", module->name);
		return -ENOEXEC;
	}
	if (descriptor->version != SPLIT_FORMAT_VERSION) {
		pr_err("%s is in version %u of the split format, and needs a newer elfsplit.ko\n",
		       module->name, descriptor->version);
		return -ENOEXEC;
	}
	split = kzalloc(sizeof(*split), GFP_KERNEL);
	if (!split)
		return -ENOMEM;
	split->module = module;
	split->descriptor = descriptor;
	list_add_tail_rcu(&split->link, &elfsplit_modules);
	return 0;
}

static void remove(struct module *module)
{
	struct elfsplit_module *split;

	list_for_each_entry(split, &elfsplit_modules, link) {
		if (split->module == module) {
			list_del_rcu(&split->link);
			synchronize_rcu();
			kfree(split);
			return;
		}
	}
}

static int on_module(struct notifier_block *block, unsigned long state, void *module)
{
	int err = 0;

	mutex_lock(&elfsplit_modules_mutex);
	if (state == MODULE_STATE_COMING)
		err = add(module);
	else if (state == MODULE_STATE_GOING)
		remove(module);
	mutex_unlock(&elfsplit_modules_mutex);

	/* Any module's code, or its init code, is about to be freed, or takes the place of some. */
	elfsplit_forget_targets();
	return notifier_from_errno(err);
}

static struct notifier_block notifier = { .notifier_call = on_module };

int __init elfsplit_modules_init(void)
{
	return register_module_notifier(&notifier);
}

void elfsplit_modules_exit(void)
{
	unregister_module_notifier(&notifier);
}
