// SPDX-License-Identifier: GPL-2.0
/* The text of /sys/kernel/split/status: a "key: value" on each line, and no address. */

#include <linux/slab.h>

#include "elfsplit.h"

/* Three lists of a page each, and the counters. */
#define FIXED_SIZE	(4 * PAGE_SIZE)
#define MODULE_SIZE	(MODULE_NAME_LEN + 96)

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

static void add_list(struct text *text, const char *key, struct elfsplit_binding *binding)
{
	add(text, "%s: ", key);
	text->length += elfsplit_list_show(binding, text->start + text->length, text->size - text->length);
}

static void add_module(struct text *text, const struct elfsplit_module *split)
{
	/* By their bits in the descriptor. */
	static const char *const hardenings[] = { "stack-check", "stack-clear", "fptr" };
	const char *separator = "";
	unsigned int bit, i;
	u32 everywhere = ~0U;

	for (i = 0; i < split->count; i++)
		everywhere &= split->descriptors[i]->hardenings;
	add(text, "module %s: hardenings=", split->module->name);
	for (bit = 0; bit < ARRAY_SIZE(hardenings); bit++) {
		if (everywhere & BIT(bit)) {
			add(text, "%s%s", separator, hardenings[bit]);
			separator = ",";
		}
	}
	add(text, " violations=%ld\n", atomic_long_read(&split->violations));
}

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
	list_for_each_entry(split, &elfsplit_modules, link)
		add_module(text, split);
}

/* Returns a string for kvfree(), or NULL. */
char *elfsplit_status(void)
{
	struct text text = { .size = FIXED_SIZE };
	const struct elfsplit_module *split;

	mutex_lock(&elfsplit_modules_mutex);
	list_for_each_entry(split, &elfsplit_modules, link)
		text.size += MODULE_SIZE;
	text.start = kvmalloc(text.size, GFP_KERNEL);
	if (text.start)
		add_all(&text);
	mutex_unlock(&elfsplit_modules_mutex);
	return text.start;
}
