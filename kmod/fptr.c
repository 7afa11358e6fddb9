// SPDX-License-Identifier: GPL-2.0
/* The cache of good targets, and the verdicts that all architectures share. */

#include <linux/bsearch.h>
#include <linux/jump_label.h>

#include "fptr.h"

/* Any CPU writes whole words here without a lock: each is a good target or matches nothing. */
unsigned long elfsplit_good_targets[ELFSPLIT_TARGET_SETS][ELFSPLIT_TARGET_WAYS] __aligned(16);

void elfsplit_forget_targets(void)
{
	unsigned int set, way;

	for (set = 0; set < ELFSPLIT_TARGET_SETS; set++) {
		/* A value that belongs in another set. Zero would let a null pointer pass. */
		unsigned long nothing = set ? 0 : ELFSPLIT_TARGET_MASK;

		for (way = 0; way < ELFSPLIT_TARGET_WAYS; way++)
			WRITE_ONCE(elfsplit_good_targets[set][way], nothing);
	}
}

/* Puts a target in place of the older of two ways. */
void elfsplit_remember_target(unsigned long target, unsigned int first_way)
{
	unsigned int set = (target & ELFSPLIT_TARGET_MASK) >> ELFSPLIT_TARGET_SHIFT;
	unsigned long *ways = &elfsplit_good_targets[set][first_way];

	WRITE_ONCE(ways[1], READ_ONCE(ways[0]));
	WRITE_ONCE(ways[0], target);
}

/* The hardened copy of the function at target, by its alternate address and its label, or 0. */
static unsigned long hardened_copy(const struct elfsplit_module *split, unsigned long target)
{
	static const unsigned int paddings[] = { ELFSPLIT_FUNCTION_PADDING, 0 };
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(paddings); i++) {
		unsigned long copy = elfsplit_word_at(target - paddings[i] - sizeof(long));
		const struct elfsplit_descriptor *descriptor = elfsplit_descriptor_of(split, copy);

		if (descriptor && elfsplit_word_at(copy - paddings[i] - 2 * sizeof(long)) ==
				  (unsigned long)~descriptor->inverted_label)
			return copy;
	}
	return 0;
}

static int compare_with_gate(const void *entry_address, const void *element)
{
	unsigned long key = (unsigned long)jump_entry_key(element);
	unsigned long code = jump_entry_code(element);
	unsigned long entry = (unsigned long)entry_address;

	/* The loader has sorted the jump labels by key, then by address. */
	if (key != (unsigned long)&__elfsplit_bound)
		return (unsigned long)&__elfsplit_bound < key ? -1 : 1;
	return code < entry ? 1 : code > entry + ELFSPLIT_MAX_PREAMBLE ? -1 : 0;
}

static bool has_gate(const struct module *module, unsigned long entry)
{
	return bsearch((void *)entry, module->jump_entries, module->num_jump_entries,
		       sizeof(struct jump_entry), compare_with_gate);
}

/* Returns whether the target is a function of a split module, and only then gives a verdict. */
bool elfsplit_judge_split(unsigned long target, struct verdict *verdict)
{
	const struct elfsplit_module *split = elfsplit_module_at(target);
	unsigned long copy = split ? hardened_copy(split, target) : 0;

	if (!copy)
		return false;
	/* No honest pointer leads to a function without a gate, and a call might go on in base code. */
	if (copy != target && !has_gate(split->module, target))
		*verdict = BAD("leads to a function whose address is never taken");
	else
		*verdict = GOOD_AND_SPLIT;
	return true;
}

/* Unsplit code has no labels, but kallsyms knows where its functions start. Takes sprint_symbol()'s text. */
struct verdict elfsplit_judge_symbol(const char *name)
{
	if (!strstr(name, "+0x0/") || str_has_prefix(name, "__pfx_") || strstr(name, ".cold"))
		return BAD("leads into the middle of a function");
	/* These come and go without notice. */
	return strstr(name, " [bpf]") || strstr(name, " [__builtin__") ? GOOD_FOR_NOW : GOOD;
}
