// SPDX-License-Identifier: GPL-2.0
/* The text of /sys/kernel/split/status: a "key: value" on each line, and no address. */

#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "carving.h"
#include "moving.h"
#include "views.h"
#include "writers.h"

/* Three lists of a page each, and the counters. */
#define FIXED_SIZE	(4 * PAGE_SIZE)
#define MODULE_SIZE	(MODULE_NAME_LEN + 256)

struct text {
	char *start;
	size_t size, length;
};

static __printf(2, 3) void add(struct text *text, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	text->length += vscnprintf(text->start + text->length, text->size - text->length, format, arguments);
	va_end(arguments);
}

static size_t count_links(const struct list_head *head)
{
	const struct list_head *link;
	size_t count = 0;

	list_for_each(link, head)
		count++;
	return count;
}

static void add_list(struct text *text, const char *key, struct elfsplit_binding *binding)
{
	add(text, "%s: ", key);
	text->length += elfsplit_list_show(binding, text->start + text->length, text->size - text->length);
}

static void add_hardenings(struct text *text, u32 bits)
{
	/* By their bits in the descriptor. */
	static const char *const hardenings[] = { "stack-check", "stack-clear", "fptr" };
	const char *separator = "";
	unsigned int bit;

	for (bit = 0; bit < ARRAY_SIZE(hardenings); bit++) {
		if (bits & BIT(bit)) {
			add(text, "%s%s", separator, hardenings[bit]);
			separator = ",";
		}
	}
}

static void add_module(struct text *text, const struct elfsplit_module *split)
{
	u32 everywhere = ~0U;
	unsigned int i;

	for (i = 0; i < split->count; i++)
		everywhere &= split->descriptors[i]->hardenings;
	add(text, "module %s: hardenings=", split->module->name);
	add_hardenings(text, everywhere);
	add(text, " violations=%ld\n", atomic_long_read(&split->violations));
}

#if ELFSPLIT_MOVES

/* Whether a task that sleeps on a fresh stack has an entry open in a mapping. It may wake any time. */
static bool holds(struct task_struct *task, const struct elfsplit_mapping *mapping)
{
	unsigned long sp = READ_ONCE(task->thread.sp), handle;
	unsigned int depth;

	for (depth = 0; depth < 16 && elfsplit_in_arena(sp); depth++) {
		if (get_kernel_nofault(sp, (unsigned long *)elfsplit_top_of(sp)) ||
		    get_kernel_nofault(handle, (unsigned long *)sp))
			break;
		if (handle == (unsigned long __force)mapping->handle)
			return true;
	}
	return false;
}

static void add_placement(struct text *text, const struct elfsplit_placement *placement)
{
	const struct elfsplit_mapping *oldest = list_first_entry(&placement->mappings, typeof(*oldest), link);
	const u32 flags = placement->layout.flags;
	unsigned int count = count_links(&placement->mappings);
	struct task_struct *task;

	add(text, "placed %s: %s%s%s mappings=%u", placement->name,
	    flags & ELFSPLIT_RERANDOMIZE ? "rerandomize" : "once", flags & ELFSPLIT_ENCRYPT ? ",encrypt" : "",
	    flags & ELFSPLIT_STACKS ? ",stacks" : "", count);
	if (count > 1)
		add(text, " oldest_ms=%u", jiffies_to_msecs(jiffies - oldest->retired_at));
	rcu_read_lock();
	for_each_process(task) {
		/* Anyone may read this, so it names no user's process. */
		if (count > 1 && task->flags & PF_KTHREAD && holds(task, oldest)) {
			add(text, " held_by=%s", task->comm);
			break;
		}
	}
	rcu_read_unlock();
	add(text, "\n");
}

static void add_moves(struct text *text)
{
	const struct elfsplit_placement *placement;

	add(text, "moves: %lu\n", elfsplit_moves);
	add(text, "failed moves: %lu\n", elfsplit_failed_moves);
	add(text, "page tables: %lu\n", elfsplit_page_tables);
	add(text, "stacks: %lu\n", elfsplit_stack_count);
	add(text, "entries without a fresh stack: %ld\n", atomic_long_read(&elfsplit_stack_misses));
	list_for_each_entry(placement, &elfsplit_placements, link) {
		if (placement->module)
			add_placement(text, placement);
	}
}

/* Keeps the placements as they are, and returns their number. */
static size_t lock_placements(void)
{
	mutex_lock(&elfsplit_moving_mutex);
	return count_links(&elfsplit_placements);
}

static void unlock_placements(void)
{
	mutex_unlock(&elfsplit_moving_mutex);
}

#else

static void add_moves(struct text *text) { }
static size_t lock_placements(void) { return 0; }
static void unlock_placements(void) { }

#endif

#if ELFSPLIT_VIEWS

#define VIEW_SIZE (ELFSPLIT_NAME_SIZE + 160)

/* All that a view needs, even what it shares with others. */
static size_t memory_of(const struct elfsplit_view *view)
{
	size_t size = sizeof(*view) + view->request_size + elfsplit_count_tables(view) * PAGE_SIZE;
	const struct elfsplit_view_part *part;
	unsigned int i;

	list_for_each_entry(part, &view->parts, link) {
		for (i = 0; i < part->text->size >> PAGE_SHIFT; i++) {
			const struct elfsplit_copy *page = READ_ONCE(part->pages[i]);

			size += sizeof(page);
			if (page != ELFSPLIT_ALL_MASKED && page != ELFSPLIT_ALL_KEPT)
				size += PAGE_SIZE + sizeof(*page);
		}
	}
	return size;
}

static void add_views(struct text *text)
{
	static const char *const modes[] = { "enforce", "audit", "learn", "learn" };
	const struct elfsplit_executable *executable;
	const struct elfsplit_view *view;
	unsigned int count = 0;

	if (elfsplit_last_view)
		elfsplit_count_view_processes();
	list_for_each_entry(view, &elfsplit_views, link)
		count += view->mode < ELFSPLIT_LAST;
	add(text, "views: %u\n", count);
	add(text, "view violations: %lu\n", READ_ONCE(elfsplit_view_violations));
	list_for_each_entry(view, &elfsplit_views, link) {
		if (view->mode < ELFSPLIT_LAST)
			add(text, "view %u: name=%s mode=%s processes=%u memory_kib=%zu grown_bytes=%lu violations=%lu\n",
			    view->id, view->request->name, modes[view->mode], view->processes,
			    memory_of(view) >> 10, READ_ONCE(view->grown_bytes), READ_ONCE(view->violations));
	}
	list_for_each_entry(executable, &elfsplit_executables, link)
		add(text, "executable %s: view=%u\n", executable->name, executable->view->id);
}

/* Keeps the views as they are, and returns the room that they need. */
static size_t lock_views(void)
{
	mutex_lock(&elfsplit_views_mutex);
	return (count_links(&elfsplit_views) + count_links(&elfsplit_executables)) * VIEW_SIZE;
}

static void unlock_views(void)
{
	mutex_unlock(&elfsplit_views_mutex);
}

#else

static void add_views(struct text *text) { }
static size_t lock_views(void) { return 0; }
static void unlock_views(void) { }

#endif

#if ELFSPLIT_ISOLATES

static void add_isolated(struct text *text)
{
	const struct elfsplit_isolated *isolated;

	if (IS_ENABLED(CONFIG_SPLIT_WRITER_SETS))
		add(text, "writer sets: checked=%lu notes=%u/%u\n", elfsplit_count_checked_words(),
		    elfsplit_count_notes(), 1 << ELFSPLIT_NOTE_BITS);
	add(text, "capability pages: %ld\n", atomic_long_read(&elfsplit_rights_count));
	list_for_each_entry(isolated, &elfsplit_isolated_modules, link) {
		const char *mode = isolated->descriptor->audits ? "audit" : "enforce";

		add(text, "isolated %s: mode=%s instances=%lld violations=%ld\n", isolated->module->name,
		    READ_ONCE(isolated->is_disabled) ? "disabled" : mode, atomic64_read(&isolated->instances),
		    atomic_long_read(&isolated->violations));
	}
}

static size_t count_isolated(void)
{
	return count_links(&elfsplit_isolated_modules);
}

#else

static void add_isolated(struct text *text) { }
static size_t count_isolated(void) { return 0; }

#endif

#if ELFSPLIT_CARVES

static void add_carved(struct text *text)
{
	struct elfsplit_carved *carved;

	list_for_each_entry(carved, &elfsplit_carved_modules, link) {
		spin_lock(&carved->lock);
		add(text, "carved %s: threads=%u upcalls=%llu downcalls=%llu accesses=%llu cost_ns=%llu ", carved->name,
		    carved->threads, carved->upcalls, carved->downcalls, carved->accesses, carved->cost_ns);
		add(text, "resumed=%llu waiting=%u failures=%ld\n", carved->resumed, carved->waiting,
		    atomic_long_read(&carved->failures));
		spin_unlock(&carved->lock);
	}
}

static size_t count_carved(void)
{
	return count_links(&elfsplit_carved_modules);
}

#else

static void add_carved(struct text *text) { }
static size_t count_carved(void) { return 0; }

#endif

static void add_all(struct text *text)
{
	const struct elfsplit_module *split;
	unsigned long entries = 0;
	int cpu, check;

	add(text, "gates: %s\n", elfsplit_gates_are_open() ? "on" : "off");
	add(text, "all: %d\n", READ_ONCE(elfsplit_all));
	add(text, "processes: %u\n", elfsplit_count_bound_processes());
	add_list(text, "users", &elfsplit_users);
	add_list(text, "interfaces", &elfsplit_interfaces);
	add_list(text, "interrupts", &elfsplit_irqs);

	for_each_possible_cpu(cpu)
		entries += per_cpu(elfsplit_entries, cpu);
	add(text, "hardened entries: %lu\n", entries);
	for (check = 0; check < ELFSPLIT_CHECKS; check++)
		add(text, "%s violations: %ld\n", elfsplit_check_names[check],
		    atomic_long_read(&elfsplit_violations[check]));
	if (ELFSPLIT_BUILT_IN) {
		add(text, "kernel: hardenings=");
		add_hardenings(text, elfsplit_kernel_descriptor()->hardenings);
		add(text, "\n");
	}
	list_for_each_entry(split, &elfsplit_modules, link)
		add_module(text, split);
	add_moves(text);
	add_views(text);
	add_isolated(text);
	add_carved(text);
}

/* Returns a string for kvfree(), or NULL. */
char *elfsplit_status(void)
{
	struct text text = { .size = FIXED_SIZE };

	mutex_lock(&elfsplit_modules_mutex);
	text.size += lock_placements() * MODULE_SIZE;
	text.size += (count_isolated() + count_carved()) * MODULE_SIZE;
	text.size += lock_views();
	text.size += count_links(&elfsplit_modules) * MODULE_SIZE;
	text.start = kvmalloc(text.size, GFP_KERNEL);
	if (text.start)
		add_all(&text);
	unlock_views();
	unlock_placements();
	mutex_unlock(&elfsplit_modules_mutex);
	return text.start;
}
