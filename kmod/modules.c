// SPDX-License-Identifier: GPL-2.0
/* Tells the forms of rewritten modules apart, and keeps the list of the split ones. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/rculist.h>
#include <linux/slab.h>

#include "carving.h"
#include "isolation.h"
#include "moving.h"

#define SPLIT_FORMAT_VERSION	1
#define SPLIT_SYMBOL		"__elfsplit_descriptor"
#define PROBES_SYMBOL		"__elfsplit_probes"
#define PIC_SYMBOL		"__elfsplit_pic"
#define ISOLATION_SYMBOL	"__elfsplit_isolation"
#define CARVING_SYMBOL		"__elfsplit_carving"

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

/* The descriptor of the hardened code at an address of this module, or NULL. */
const struct elfsplit_descriptor *elfsplit_descriptor_of(const struct elfsplit_module *split,
							 unsigned long address)
{
	unsigned int i;

	for (i = 0; i < split->count; i++) {
		const struct elfsplit_descriptor *descriptor = split->descriptors[i];

		if (address >= descriptor->hardened_start && address < descriptor->hardened_end)
			return descriptor;
	}
	return NULL;
}

bool elfsplit_is_hardened(unsigned long address)
{
	const struct elfsplit_module *split = elfsplit_module_at(address);

	if (split)
		return elfsplit_descriptor_of(split, address);
	return ELFSPLIT_BUILT_IN && elfsplit_is_hardened_kernel(address);
}

/*
 * Counts a module's symbols of one name, and stores the addresses of the first few. While a module
 * is coming it has all its symbols, whatever kallsyms keeps later.
 */
static unsigned int find_symbols(struct module *module, const char *name, void *addresses,
				 unsigned int room)
{
	const struct mod_kallsyms *symbols = rcu_dereference_protected(module->kallsyms, true);
	unsigned int i, count = 0;

	for (i = 0; i < symbols->num_symtab; i++) {
		if (strcmp(symbols->strtab + symbols->symtab[i].st_name, name))
			continue;
		if (count < room)
			((void **)addresses)[count] = (void *)symbols->symtab[i].st_value;
		count++;
	}
	return count;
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

static int add_split(struct module *module, unsigned int count)
{
	struct elfsplit_module *split = kzalloc(struct_size(split, descriptors, count), GFP_KERNEL);

	if (!split)
		return -ENOMEM;
	split->module = module;
	split->count = find_symbols(module, SPLIT_SYMBOL, split->descriptors, count);
	while (count--) {
		u32 version = split->descriptors[count]->version;

		if (version == SPLIT_FORMAT_VERSION)
			continue;
		if (version)
			pr_err("%s is in version %u of the split format, and needs a newer elfsplit.ko\n",
			       module->name, version);
		else
			pr_err("%s is unfinished: run `elfsplit prologues` on it\n", module->name);
		kfree(split);
		return -ENOEXEC;
	}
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

static int add(struct module *module)
{
	unsigned int count = find_symbols(module, SPLIT_SYMBOL, NULL, 0);
	struct elfsplit_isolation *isolation;
	struct elfsplit_carving *carving;
	struct elfsplit_table *table;
	struct elfsplit_pic *layout;
	int err = count ? elfsplit_expect_gates() ?: add_split(module, count) : 0;

	if (ELFSPLIT_MOVES && !err && find_symbols(module, PIC_SYMBOL, &layout, 1)) {
		err = elfsplit_place(module, layout);
		if (err)
			remove(module);
		return err;
	}
	if (find_symbols(module, PROBES_SYMBOL, &table, 1))
		return elfsplit_record_add(module, table);
	if (find_symbols(module, ISOLATION_SYMBOL, &isolation, 1))
		return elfsplit_isolate(module, isolation);
	if (find_symbols(module, CARVING_SYMBOL, &carving, 1))
		return elfsplit_carve(module, carving);
	if (count || !uses_us(module))
		return err;
	pr_err("%s has lost its local symbols; strip only debug information\n", module->name);
	return -ENOEXEC;
}

static int on_module(struct notifier_block *block, unsigned long state, void *module)
{
	int err = 0;

	mutex_lock(&elfsplit_modules_mutex);
	if (state == MODULE_STATE_COMING)
		err = add(module);
	else if (state == MODULE_STATE_GOING)
		remove(module);
	elfsplit_note_isolated(module, state);
	elfsplit_note_carved(module, state);
	mutex_unlock(&elfsplit_modules_mutex);
	elfsplit_record_note(module, state);
	if (ELFSPLIT_MOVES && state == MODULE_STATE_GOING)
		elfsplit_note_going(module);

	/* Any module's code, or its init code, is about to be freed, or takes the place of some. */
	elfsplit_forget_targets();
	return notifier_from_errno(err);
}

/* First, since others patch, probe and call the code of a module that is coming. */
static struct notifier_block notifier = { .notifier_call = on_module, .priority = INT_MAX };

int __init elfsplit_modules_init(void)
{
	return register_module_notifier(&notifier);
}

void elfsplit_modules_exit(void)
{
	unregister_module_notifier(&notifier);
	elfsplit_isolation_exit();
	if (ELFSPLIT_MOVES)
		elfsplit_placements_exit();
}
