// SPDX-License-Identifier: GPL-2.0
/* The texts that views mask: the core kernel's, and each module's for as long as it is loaded. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/jhash.h>
#include <linux/slab.h>

#include "views.h"

/* Empty while there is no view. Guarded by elfsplit_views_mutex. */
LIST_HEAD(elfsplit_texts);

static struct elfsplit_span span_of(const struct elfsplit_text *text, const void *start, size_t size)
{
	unsigned long offset = (unsigned long)start - text->start;

	if (offset >= text->size || size > text->size - offset)
		return (struct elfsplit_span) { };
	return (struct elfsplit_span) { offset, offset + size };
}

/* Tells builds of a module apart, and a rewritten one from its original, which has the same build ID. */
static u64 fingerprint_of(const struct elfsplit_text *text)
{
	const struct mod_kallsyms *symbols = &text->module->core_kallsyms;
	u32 names = 0, places = 0;
	unsigned int i;

	for (i = 0; i < symbols->num_symtab; i++) {
		const Elf_Sym *symbol = &symbols->symtab[i];
		const char *name = symbols->strtab + symbol->st_name;

		if (symbol->st_value - text->start < text->size) {
			names = jhash(name, strlen(name), names);
			places = jhash_2words(symbol->st_value - text->start, symbol->st_size, places);
		}
	}
	return (u64)names << 32 | places;
}

static void describe_module(struct elfsplit_text *text, struct module *module)
{
	strscpy(text->name, module->name, sizeof(text->name));
	text->module = module;
	text->start = (unsigned long)elfsplit_module_text(module);
	text->size = PAGE_ALIGN(elfsplit_module_text_size(module));
	text->fingerprint = fingerprint_of(text);
	text->spared[0] = span_of(text, module->noinstr_text_start, module->noinstr_text_size);
	text->spared[1] = span_of(text, module->kprobes_text_start, module->kprobes_text_size);
	text->jumps = module->jump_entries;
	text->jumps_end = module->jump_entries + module->num_jump_entries;
}

static void describe_kernel(struct elfsplit_text *text)
{
	void *const *symbols = elfsplit_symbols;

	strscpy(text->name, "vmlinux", sizeof(text->name));
	text->start = elfsplit_symbol_address(ELFSPLIT_STEXT);
	text->size = PAGE_ALIGN(symbols[ELFSPLIT_ETEXT] - symbols[ELFSPLIT_STEXT]);
	text->spared[0] = span_of(text, symbols[ELFSPLIT_NOINSTR_START],
				  symbols[ELFSPLIT_NOINSTR_END] - symbols[ELFSPLIT_NOINSTR_START]);
	/* From there on lie the entry code, the thunks and the trampolines of static calls. */
	text->spared[1].start = symbols[ELFSPLIT_KPROBES_START] - symbols[ELFSPLIT_STEXT];
	text->spared[1].end = text->size;
	text->jumps = symbols[ELFSPLIT_JUMPS_START];
	text->jumps_end = symbols[ELFSPLIT_JUMPS_END];
}

static struct elfsplit_text *text_of(const struct module *module)
{
	struct elfsplit_text *text;

	list_for_each_entry(text, &elfsplit_texts, link) {
		if (text->module == module)
			return text;
	}
	return NULL;
}

static void remove(struct elfsplit_text *text)
{
	struct elfsplit_view *view;

	mutex_lock(elfsplit_symbols[ELFSPLIT_TEXT_MUTEX]);
	list_for_each_entry(view, &elfsplit_views, link) {
		struct elfsplit_view_part *part = elfsplit_part_at(view, text->start);

		if (part && (view->mode == ELFSPLIT_AUDIT || elfsplit_is_learning(view)))
			elfsplit_save_record(view, part);
		if (part)
			elfsplit_remove_part(view, part);
	}
	mutex_unlock(elfsplit_symbols[ELFSPLIT_TEXT_MUTEX]);
	if (text->was_global)
		elfsplit_set_global(text, true);
	elfsplit_flush_everywhere();
	list_del(&text->link);
	kfree(text);
}

/* Adds a module, or for NULL the core kernel, to the list and to every view. */
static int add(struct module *module)
{
	struct elfsplit_view *view;
	struct elfsplit_text *text;
	int err = 0;

	if (module && (module == THIS_MODULE || !elfsplit_module_text_size(module) || text_of(module)))
		return 0;
	text = kzalloc(sizeof(*text), GFP_KERNEL);
	if (!text)
		return -ENOMEM;
	if (module)
		describe_module(text, module);
	else
		describe_kernel(text);
	list_add_tail(&text->link, &elfsplit_texts);
	text->was_global = elfsplit_set_global(text, false);

	mutex_lock(elfsplit_symbols[ELFSPLIT_TEXT_MUTEX]);
	list_for_each_entry(view, &elfsplit_views, link)
		err = err ?: elfsplit_add_part(view, text);
	mutex_unlock(elfsplit_symbols[ELFSPLIT_TEXT_MUTEX]);
	if (err)
		remove(text);
	return err;
}

int elfsplit_list_texts(void)
{
	struct list_head *modules = elfsplit_symbols[ELFSPLIT_MODULES];
	struct module *module;
	int err = add(NULL);

	mutex_lock(elfsplit_symbols[ELFSPLIT_MODULE_MUTEX]);
	list_for_each_entry(module, modules, list) {
		if (module->state == MODULE_STATE_LIVE)
			err = err ?: add(module);
	}
	mutex_unlock(elfsplit_symbols[ELFSPLIT_MODULE_MUTEX]);
	elfsplit_flush_everywhere();
	return err;
}

void elfsplit_forget_texts(void)
{
	while (!list_empty(&elfsplit_texts))
		remove(list_last_entry(&elfsplit_texts, struct elfsplit_text, link));
}

static int on_module(struct notifier_block *block, unsigned long state, void *data)
{
	struct module *module = data;
	int err = 0;

	mutex_lock(&elfsplit_views_mutex);
	if (state == MODULE_STATE_GOING) {
		if (text_of(module))
			remove(text_of(module));
	} else if (!list_empty(&elfsplit_texts)) {
		/* One that was coming when the first view was made is added when it is live. */
		err = add(module);
		elfsplit_sync_tables();
	}
	mutex_unlock(&elfsplit_views_mutex);
	if (err)
		pr_err("no memory to mask the module %s in the views\n", module->name);
	return notifier_from_errno(err);
}

/* Last, since others still write to the code of a module that is coming. */
struct notifier_block elfsplit_text_notifier = { .notifier_call = on_module, .priority = INT_MIN };
