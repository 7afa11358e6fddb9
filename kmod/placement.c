// SPDX-License-Identifier: GPL-2.0
/* Takes over a position-independent module's code when it comes, and lets go when it is gone. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/cc_platform.h>
#include <linux/delay.h>
#include <linux/mm.h>
#include <linux/rculist.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "elfsplit.h"
#include "moving.h"

#define STRAGGLER_WAIT (2 * HZ)

/* A module names it to show that it needs placing. */
extern const char __elfsplit_placed;
const char __elfsplit_placed;

LIST_HEAD(elfsplit_placements);
DEFINE_MUTEX(elfsplit_moving_mutex);

/* Mappings of modules that are gone. A call that ended in a jump to the kernel has yet to leave. */
static LIST_HEAD(lingering);
/* What the first module that needs them sets up stays until this one is unloaded. */
static bool is_prepared, has_stacks;

static const char *obstacle(const struct elfsplit_pic *layout)
{
	if (layout->version != ELFSPLIT_PIC_VERSION)
		return "it is in a version of the position-independent format that needs a newer elfsplit.ko";
	if (!(__supported_pte_mask & _PAGE_NX))
		return "this processor cannot forbid execution";
	if (boot_cpu_has(X86_FEATURE_XENPV))
		return "the page tables are Xen's";
	if (ELFSPLIT_BUILT_IN)
		return "the hooks for moved code would miss a split kernel's hardened copy";
	if (IS_ENABLED(CONFIG_KASAN) && pgtable_l5_enabled())
		return "KASAN's shadow of the smallest arena would take 64 GiB; boot with no5lvl";
	if (layout->flags & ELFSPLIT_STACKS && cc_platform_has(CC_ATTR_GUEST_STATE_ENCRYPT))
		return "an SEV-ES guest needs the kernel's own stacks; convert it with --no-stacks";
	return NULL;
}

static int prepare(void)
{
	int err = elfsplit_find_moving_symbols() ?: elfsplit_reserve_arena();

	if (err)
		return err;
	err = elfsplit_hook_traps();
	if (err)
		goto release_arena;
	err = elfsplit_hook_names();
	if (err)
		goto unhook_traps;
	err = elfsplit_start_mover();
	if (err)
		goto unhook_names;
	if (boot_cpu_has(X86_FEATURE_RETHUNK))
		pr_notice("moved code cannot reach the kernel's return thunk, and returns without it\n");
	is_prepared = true;
	return 0;

unhook_names:
	elfsplit_unhook_names();
unhook_traps:
	elfsplit_unhook_traps();
release_arena:
	elfsplit_release_arena();
	return err;
}

static int prepare_stacks(void)
{
	int err = has_stacks ? 0 : elfsplit_hook_usercopy();

	has_stacks = !err;
	return err ?: elfsplit_stock_stacks();
}

static pte_t *loaded_entry(unsigned long address)
{
	unsigned int level;
	pte_t *entry = lookup_address(address, &level);

	return entry && level == PG_LEVEL_4K && pte_present(*entry) ? entry : NULL;
}

/* The references keep the pages from any other use for as long as we have them mapped. */
static int hold_pages(struct elfsplit_placement *placement, unsigned int section)
{
	const struct elfsplit_range *range = &placement->layout.moving[section];
	unsigned long count = (range->end - range->start) / PAGE_SIZE, i;
	struct page **pages;

	if (!PAGE_ALIGNED(range->start | range->end) || (section == ELFSPLIT_KEY && count > 1))
		return -ENOEXEC;
	/* With a NULL at the end. */
	pages = kvcalloc(count + 1, sizeof(*pages), GFP_KERNEL);
	if (!pages)
		return -ENOMEM;
	placement->pages[section] = pages;
	for (i = 0; i < count; i++) {
		pte_t *entry = loaded_entry(range->start + i * PAGE_SIZE);

		if (!entry)
			return -EOPNOTSUPP;
		pages[i] = pte_page(*entry);
		get_page(pages[i]);
	}
	return 0;
}

/* The kernel still reads and patches the code where it was loaded. kmemleak may read the variables there. */
static void seal_loaded(const struct elfsplit_pic *layout)
{
	const struct elfsplit_range *text = &layout->moving[ELFSPLIT_TEXT];
	const struct elfsplit_range *data = &layout->moving[ELFSPLIT_DATA];
	unsigned long address;

	for (address = text->start; address < text->end; address += PAGE_SIZE)
		native_set_pte(loaded_entry(address), pte_set_flags(*loaded_entry(address), _PAGE_NX));
	for (address = data->start; address < data->end; address += PAGE_SIZE)
		native_set_pte(loaded_entry(address), pfn_pte(page_to_pfn(ZERO_PAGE(0)), PAGE_KERNEL_RO));
	elfsplit_flush();
}

/* It is in no list, and nothing of it is mapped. */
static void free_placement(struct elfsplit_placement *placement)
{
	unsigned int section;
	struct page **page;

	list_splice(&placement->spare_mappings, &lingering);
	for (section = 0; section < ELFSPLIT_MOVING_SECTIONS; section++) {
		for (page = placement->pages[section]; page && *page; page++)
			put_page(*page);
		kvfree(placement->pages[section]);
	}
	kvfree(placement->jumps);
	kfree(placement);
}

static int take_over(struct elfsplit_placement *placement)
{
	const struct elfsplit_pic *layout = &placement->layout;
	const struct elfsplit_range *text = &layout->moving[ELFSPLIT_TEXT];
	int err = is_prepared ? 0 : prepare();
	unsigned int section;

	if (!err && layout->flags & ELFSPLIT_STACKS)
		err = prepare_stacks();
	for (section = 0; section < ELFSPLIT_MOVING_SECTIONS; section++)
		err = err ?: hold_pages(placement, section);
	err = err ?: elfsplit_list_jumps(placement);
	if (err)
		return err;
	/* A breakpoint would fire at an address that kprobes do not know. */
	placement->ban = elfsplit_ban_kprobes(text->start, text->end);
	if (!placement->ban)
		return -ENOMEM;
	seal_loaded(layout);
	elfsplit_relax_stubs(layout);
	err = elfsplit_add_mapping(placement);
	if (err) {
		elfsplit_allow_kprobes(placement->ban);
		return err;
	}
	list_add_tail_rcu(&placement->link, &elfsplit_placements);
	elfsplit_flush();
	return 0;
}

/* Before any of the module's code runs. */
int elfsplit_place(struct module *module, const struct elfsplit_pic *layout)
{
	struct elfsplit_placement *placement;
	int err;

	if (obstacle(layout)) {
		pr_err("cannot place %s: %s\n", module->name, obstacle(layout));
		return -ENOEXEC;
	}
	if (layout->moving[ELFSPLIT_TEXT].start == layout->moving[ELFSPLIT_TEXT].end)
		return 0;
	placement = kzalloc(sizeof(*placement), GFP_KERNEL);
	if (!placement)
		return -ENOMEM;
	placement->module = module;
	strscpy(placement->name, module->name, sizeof(placement->name));
	placement->layout = *layout;
	INIT_LIST_HEAD(&placement->mappings);
	INIT_LIST_HEAD(&placement->spare_mappings);

	mutex_lock(&elfsplit_moving_mutex);
	err = take_over(placement);
	if (err) {
		pr_err("cannot place %s (error %d)\n", module->name, err);
		free_placement(placement);
	}
	mutex_unlock(&elfsplit_moving_mutex);
	elfsplit_wake_mover();
	return err;
}

static bool has_open_entries(const struct elfsplit_placement *placement)
{
	const struct elfsplit_mapping *mapping;

	list_for_each_entry(mapping, &placement->mappings, link) {
		if (!elfsplit_is_drained(mapping))
			return true;
	}
	return false;
}

/* A thread that has let go of its module is about to end. Unwinding it then needs the module's tables. */
static void await_stragglers(const struct module *module)
{
	const struct elfsplit_placement *placement;
	unsigned long deadline = jiffies + STRAGGLER_WAIT;
	bool is_open;

	do {
		is_open = false;
		mutex_lock(&elfsplit_moving_mutex);
		list_for_each_entry(placement, &elfsplit_placements, link)
			is_open |= placement->module == module && has_open_entries(placement);
		mutex_unlock(&elfsplit_moving_mutex);
		if (is_open)
			msleep(20);
	} while (is_open && time_before(jiffies, deadline));
}

/* For any module. Its code may yet run, to read a parameter or to free one, so it stays mapped. */
void elfsplit_note_going(struct module *module)
{
	struct elfsplit_placement *placement;

	await_stragglers(module);
	mutex_lock(&elfsplit_moving_mutex);
	list_for_each_entry(placement, &elfsplit_placements, link) {
		if (placement->module == module) {
			placement->module = NULL;
			elfsplit_allow_kprobes(placement->ban);
			elfsplit_wake_mover();
		}
	}
	mutex_unlock(&elfsplit_moving_mutex);
}

/* No notifier says when the kernel frees a module, but then its pages have only our reference. */
static bool is_freed(const struct elfsplit_placement *placement)
{
	return page_ref_count(placement->pages[ELFSPLIT_TEXT][0]) == 1;
}

/* A call that lingers will return to enter.S, or never. Unloading had better fail than wait for it. */
static void pin_while_lingering(void)
{
	static bool is_pinned;

	if (!is_pinned && !list_empty(&lingering)) {
		is_pinned = try_module_get(THIS_MODULE);
	} else if (is_pinned && list_empty(&lingering)) {
		module_put(THIS_MODULE);
		is_pinned = false;
	}
}

bool elfsplit_has_lingering_calls(void)
{
	return !list_empty(&lingering);
}

/* Removes what is left of modules that are gone. Returns whether one is still going. */
bool elfsplit_reap_placements(void)
{
	struct elfsplit_placement *placement, *next_placement;
	struct elfsplit_mapping *mapping, *next;
	bool is_going = false;

	list_for_each_entry_safe(placement, next_placement, &elfsplit_placements, link) {
		if (placement->module)
			continue;
		if (!is_freed(placement)) {
			is_going = true;
			continue;
		}
		list_del_rcu(&placement->link);
		list_for_each_entry_safe(mapping, next, &placement->mappings, link)
			elfsplit_remove_mapping(placement, mapping);
		elfsplit_flush();
		free_placement(placement);
	}
	list_for_each_entry_safe(mapping, next, &lingering, spare_link) {
		if (elfsplit_is_drained(mapping)) {
			list_del(&mapping->spare_link);
			elfsplit_free_mapping(mapping);
		}
	}
	pin_while_lingering();
	return is_going;
}

/* Every module that needed us is going or gone. */
void elfsplit_placements_exit(void)
{
	unsigned int patience = 100;
	bool is_waiting;

	if (!is_prepared)
		return;
	elfsplit_stop_mover();
	do {
		mutex_lock(&elfsplit_moving_mutex);
		is_waiting = elfsplit_reap_placements() || elfsplit_reap_stacks() ||
			     elfsplit_has_lingering_calls();
		mutex_unlock(&elfsplit_moving_mutex);
		if (is_waiting && !--patience)
			pr_notice("waiting for a call to leave a module that is gone\n");
		if (is_waiting)
			msleep(50);
	} while (is_waiting);
	/* The last instructions of an entry follow its count. */
	synchronize_rcu_tasks();

	elfsplit_unhook_names();
	elfsplit_unhook_traps();
	if (has_stacks)
		elfsplit_unhook_usercopy();
	elfsplit_free_stacks();
	elfsplit_release_arena();
}
