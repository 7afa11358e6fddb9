// SPDX-License-Identifier: GPL-2.0
/* The comma-separated lists of users, interfaces and interrupts. A write replaces the whole list. */

#include <linux/slab.h>
#include <linux/string.h>

#include "elfsplit.h"

#define SEPARATORS ", \t\r\n"

/* Editors put this before the text of a file that is then copied to sysfs. */
const char *elfsplit_skip_bom(const char *text)
{
	return text + str_has_prefix(text, "\xef\xbb\xbf");
}

/* Returns NULL for an empty list. */
static struct elfsplit_list *parse(struct elfsplit_binding *binding, const char *text)
{
	char *copy = kstrdup(elfsplit_skip_bom(text), GFP_KERNEL);
	struct elfsplit_list *list = kvzalloc(struct_size(list, items, strlen(text) / 2 + 1), GFP_KERNEL);
	int err = copy && list ? 0 : -ENOMEM;
	char *rest = copy, *word;

	while (!err && (word = strsep(&rest, SEPARATORS))) {
		if (*word)
			err = binding->parse(word, &list->items[list->count++]);
	}
	kfree(copy);
	if (!err && list->count)
		return list;
	kvfree(list);
	return ERR_PTR(err);
}

/* Gives back what start() has taken besides the binding's own hooks. */
static void release(struct elfsplit_binding *binding)
{
	elfsplit_close_gates();
	if (binding->uses_kprobes)
		elfsplit_let_ftrace_go();
}

static int start(struct elfsplit_binding *binding)
{
	int err = elfsplit_open_gates();

	if (err)
		return err;
	err = binding->uses_kprobes ? elfsplit_keep_ftrace_on() : 0;
	if (err) {
		elfsplit_close_gates();
		return err;
	}
	err = binding->start();
	if (err)
		release(binding);
	return err;
}

int elfsplit_list_store(struct elfsplit_binding *binding, const char *text)
{
	/* Emptying takes no memory, so that unloading cannot fail. */
	struct elfsplit_list *old, *new = *text ? parse(binding, text) : NULL;
	int err = 0;

	if (IS_ERR(new))
		return PTR_ERR(new);

	mutex_lock(&elfsplit_mutex);
	old = rcu_dereference_protected(binding->list, lockdep_is_held(&elfsplit_mutex));
	if (new && !old)
		err = start(binding);
	if (!err && (old || new)) {
		rcu_assign_pointer(binding->list, new);
		synchronize_rcu();
		if (binding->changed)
			binding->changed();
		if (!new) {
			binding->stop();
			release(binding);
		}
	}
	mutex_unlock(&elfsplit_mutex);
	kvfree(err ? new : old);
	return err;
}

/* Writes the list and a newline, and returns their length. */
int elfsplit_list_show(struct elfsplit_binding *binding, char *buffer, size_t size)
{
	const struct elfsplit_list *list;
	unsigned int i;
	int length = 0;

	rcu_read_lock();
	list = rcu_dereference(binding->list);
	for (i = 0; list && i < list->count; i++) {
		const union elfsplit_item *item = &list->items[i];
		const char *comma = i ? "," : "";

		if (binding->has_names)
			length += scnprintf(buffer + length, size - length, "%s%s", comma, item->name);
		else
			length += scnprintf(buffer + length, size - length, "%s%u", comma, item->number);
	}
	rcu_read_unlock();
	return length + scnprintf(buffer + length, size - length, "\n");
}

bool elfsplit_list_has(struct elfsplit_binding *binding, u32 number)
{
	const struct elfsplit_list *list;
	bool found = false;
	unsigned int i;

	rcu_read_lock();
	list = rcu_dereference(binding->list);
	for (i = 0; list && i < list->count && !found; i++)
		found = list->items[i].number == number;
	rcu_read_unlock();
	return found;
}
