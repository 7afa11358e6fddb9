/* SPDX-License-Identifier: GPL-2.0 */
/* Gives a test module the folder /proc/MODULE, where reading a file runs a case. */
#ifndef SPECIMEN_H
#define SPECIMEN_H

#include <linux/kallsyms.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

struct specimen_case {
	const char *name;
	int (*run)(struct seq_file *out, void *unused);
};

#define CASE(name) static int name(struct seq_file *out, void *unused)
#define LISTED(function) { #function, function }

static inline int add_cases(const struct specimen_case *cases, size_t count)
{
	struct proc_dir_entry *folder = proc_mkdir(KBUILD_MODNAME, NULL);

	while (folder && count--) {
		if (!proc_create_single(cases[count].name, 0444, folder, cases[count].run))
			return -ENOMEM;
	}
	return folder ? 0 : -ENOMEM;
}

/* The copy that holds an address. */
static inline const char *copy_at(unsigned long address)
{
	char name[KSYM_SYMBOL_LEN];

	sprint_symbol(name, address);
	return strstr(name, "__hdn") ? "hardened" : "base";
}

#ifdef CONFIG_MIPS
/* The compiler puts the label of _THIS_IP_ at the function's entry, whose address stays the base one. */
static noinline __maybe_unused unsigned long place_of_call(void)
{
	return _RET_IP_;
}
#define THIS_COPY copy_at(place_of_call())
#else
#define THIS_COPY copy_at(_THIS_IP_)
#endif

/* From bystander.c, which tests never split. */
long bystander_double(long value);
long bystander_call_locked(long (*function)(long), long argument);
long bystander_call_twice(long (*first)(long), long (*second)(long), long argument);

#endif
