// SPDX-License-Identifier: GPL-2.0
/* What a probe in an instrumented module does while a recording runs. */

#include <linux/bsearch.h>
#include <linux/hash.h>
#include <linux/sort.h>

#include "elfsplit.h"
#include "probes.h"

/* NULL while no recording runs. Read with interrupts off, so that an IPI waits for every reader. */
struct elfsplit_walk __percpu *elfsplit_recording;

static int compare_addresses(const void *left, const void *right)
{
	unsigned long a = ((const struct elfsplit_address *)left)->address;
	unsigned long b = ((const struct elfsplit_address *)right)->address;

	return (a > b) - (a < b);
}

/* Only the loader knows the order of the sections. */
void elfsplit_sort_targets(struct elfsplit_table *table)
{
	sort(elfsplit_part(table, targets, struct elfsplit_address), table->targets.count,
	     sizeof(struct elfsplit_address), compare_addresses, NULL);
}

/* Another module's code may take the place of init code. */
void elfsplit_forget_init_targets(struct elfsplit_table *table, struct module *module)
{
	struct elfsplit_address *targets = elfsplit_part(table, targets, struct elfsplit_address);
	u32 i;

	for (i = 0; i < table->targets.count; i++) {
		if (within_module_init(targets[i].address, module))
			WRITE_ONCE(targets[i].item, ELFSPLIT_KERNEL);
	}
}

/* No recording runs. */
void elfsplit_reset_counts(struct elfsplit_table *table)
{
	struct elfsplit_probe *probes = elfsplit_part(table, probes, struct elfsplit_probe);
	u32 i;

	for (i = 0; i < table->probes.count; i++) {
		atomic64_set(&probes[i].count, 0);
		atomic64_set(&probes[i].bytes, 0);
		atomic64_set(&probes[i].shared_bytes, 0);
		probes[i].was_atomic = 0;
	}
	memset(elfsplit_part(table, indirect, void), 0, table->indirect.count * sizeof(*probes));
	atomic64_set(&table->lost_calls, 0);
	atomic64_set(&table->cut_walks, 0);
}

static u32 function_at(struct elfsplit_table *table, unsigned long address)
{
	const struct elfsplit_address wanted = { .address = address }, *found;

	found = __inline_bsearch(&wanted, elfsplit_part(table, targets, void), table->targets.count,
				 sizeof(wanted), compare_addresses);
	return found ? READ_ONCE(found->item) : ELFSPLIT_KERNEL;
}

/* The counter for one probe's calls of one function, from a hash table that only grows. */
static struct elfsplit_probe *indirect_counter(struct elfsplit_table *table,
					       const struct elfsplit_probe *probe, u32 callee)
{
	struct elfsplit_probe *counters = elfsplit_part(table, indirect, struct elfsplit_probe);
	const struct elfsplit_probe wanted = { .offset = probe->offset, .callee = callee };
	const s64 wanted_key = wanted.key.counter;
	u32 first = hash_64(wanted_key, 32), i;

	for (i = 0; i < table->indirect.count; i++) {
		struct elfsplit_probe *counter = &counters[(first + i) & (table->indirect.count - 1)];
		s64 key = atomic64_read(&counter->key) ?: atomic64_cmpxchg(&counter->key, 0, wanted_key);

		if (!key || key == wanted_key)
			return counter;
	}
	return NULL;
}

/* pushed: the probe, an indirect call's target, and then the stack as the module had it. */
void elfsplit_count(const struct elfsplit_arguments *registers, const unsigned long *pushed)
{
	const bool is_atomic = in_atomic() || irqs_disabled() || rcu_preempt_depth();
	struct elfsplit_probe *probe = (struct elfsplit_probe *)*pushed++, *counter = probe;
	struct elfsplit_table *table = (void *)probe - probe->offset;
	struct elfsplit_probed_call call = { registers, NULL, probe->caller, probe->callee, probe->shape };
	struct elfsplit_walk __percpu *walks;
	unsigned long flags;

	local_irq_save(flags);
	walks = READ_ONCE(elfsplit_recording);
	if (!walks)
		goto out;
	if (probe->flags & ELFSPLIT_PROBE_INDIRECT)
		call.callee = function_at(table, *pushed++);
	if (call.callee != probe->callee) {
		call.shape = elfsplit_part(table, functions, struct elfsplit_function)[call.callee].shape;
		counter = indirect_counter(table, probe, call.callee);
		if (!counter) {
			atomic64_inc(&table->lost_calls);
			goto out;
		}
		WRITE_ONCE(counter->shape, call.shape);
	}
	/* Past any return address. */
	call.stack = pushed + !!(probe->flags & ELFSPLIT_PROBE_IN_CALLEE);

	atomic64_inc(&counter->count);
	if (is_atomic)
		WRITE_ONCE(counter->was_atomic, 1);
	elfsplit_walk(walks, table, &call, counter);
out:
	local_irq_restore(flags);
}
