// SPDX-License-Identifier: GPL-2.0
/* Gives an isolated module its first capabilities, and takes all away when it goes. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/rculist.h>
#include <linux/slab.h>

#include "isolate_marks.h"

#define FORMAT_VERSION 2

LIST_HEAD(elfsplit_isolated_modules);

/* The caller runs in the module, if it is one. */
struct elfsplit_isolated *elfsplit_isolated_at(unsigned long address)
{
	struct elfsplit_isolated *isolated, *found = NULL;

	rcu_read_lock();
	list_for_each_entry_rcu(isolated, &elfsplit_isolated_modules, link) {
		if (within_module(address, isolated->module))
			found = isolated;
	}
	rcu_read_unlock();
	return found;
}

static int allow_call(struct elfsplit_isolated *isolated, unsigned long function,
		      const struct elfsplit_contract *contract)
{
	struct elfsplit_mark mark = { function, isolated->shared, (unsigned long)contract, ELFSPLIT_CALL };

	/* A weak import may be missing. */
	return function ? elfsplit_add_mark(&mark) : 0;
}

static int allow_calls(struct elfsplit_isolated *isolated)
{
	const struct elfsplit_isolation *descriptor = isolated->descriptor;
	const struct elfsplit_contract *contract = descriptor->contracts;
	unsigned int i;
	int err = 0;

	for (i = 0; i < descriptor->contract_count && !err; i++, contract++) {
		if (contract->subject == ELFSPLIT_OF_ENTRY)
			err = allow_call(isolated, contract->stub, contract);
		else if (contract->subject == ELFSPLIT_OF_IMPORT)
			err = allow_call(isolated, contract->import, contract);
	}
	for (i = 0; i < descriptor->left_alone_count && !err; i++)
		err = allow_call(isolated, ((const unsigned long *)contract)[i], NULL);
	return err;
}

/* What is granted at load counts as its shared principal's, whoever runs insmod. */
static int grant_data(struct elfsplit_isolated *isolated)
{
	const struct elfsplit_isolation *descriptor = isolated->descriptor;
	struct module *module = isolated->module;
	u64 outer = elfsplit_running_principal();
	struct elfsplit_call call = { };
	int cpu, err = 0;

	for_each_possible_cpu(cpu) {
		err = err ?: elfsplit_grant_range(isolated->shared, (unsigned long)per_cpu_ptr(module->percpu, cpu),
						  module->percpu_size);
	}
	elfsplit_set_principal(isolated->shared);
	if (descriptor->load)
		err = err ?: elfsplit_run(&call, elfsplit_at(descriptor, load));
	elfsplit_set_principal(outer);
	return err;
}

static void remove(struct elfsplit_isolated *isolated)
{
	WRITE_ONCE(*isolated->descriptor->state, NULL);
	list_del_rcu(&isolated->link);
	elfsplit_drop_marks(isolated->shared);
	/* This waits for RCU's readers too. */
	elfsplit_drop_rights(isolated->shared);
	kfree(isolated);
	if (list_empty(&elfsplit_isolated_modules))
		elfsplit_leave_principals();
}

/* The caller holds elfsplit_modules_mutex, here and below. */
int elfsplit_isolate(struct module *module, const struct elfsplit_isolation *descriptor)
{
	static u64 last_shared;
	struct elfsplit_isolated *isolated;
	int err;

	if (!descriptor->version || descriptor->version > FORMAT_VERSION) {
		pr_err("%s is in version %u of the isolated format, and needs a newer elfsplit.ko\n",
		       module->name, descriptor->version);
		return -ENOEXEC;
	}
	elfsplit_marks_init();
	err = elfsplit_rights_init();
	if (err)
		return err;
	if (last_shared == elfsplit_shared_of(U64_MAX) - BIT_ULL(ELFSPLIT_INSTANCE_BITS))
		return -EOVERFLOW;
	isolated = kzalloc(sizeof(*isolated), GFP_KERNEL);
	if (!isolated)
		return -ENOMEM;
	err = list_empty(&elfsplit_isolated_modules) ? elfsplit_follow_principals() : 0;
	if (err) {
		kfree(isolated);
		return err;
	}
	last_shared += BIT_ULL(ELFSPLIT_INSTANCE_BITS);
	isolated->shared = last_shared;
	isolated->module = module;
	isolated->descriptor = descriptor;
	list_add_tail_rcu(&isolated->link, &elfsplit_isolated_modules);
	WRITE_ONCE(*descriptor->state, isolated);

	err = allow_calls(isolated) ?: grant_data(isolated);
	if (err) {
		pr_err("%s cannot get its first capabilities (error %d)\n", module->name, err);
		remove(isolated);
	}
	return err;
}

void elfsplit_note_isolated(struct module *module, unsigned long state)
{
	struct elfsplit_isolated *isolated;

	list_for_each_entry(isolated, &elfsplit_isolated_modules, link) {
		if (isolated->module != module)
			continue;
		if (state == MODULE_STATE_LIVE)
			elfsplit_revoke_range((unsigned long)elfsplit_init_data(module).base,
					      elfsplit_init_data(module).size);
		else if (state == MODULE_STATE_GOING)
			remove(isolated);
		return;
	}
}

void elfsplit_isolation_exit(void)
{
	elfsplit_rights_exit();
	elfsplit_marks_exit();
}
