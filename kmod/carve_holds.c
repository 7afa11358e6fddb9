// SPDX-License-Identifier: GPL-2.0
/* What a call holds that others would wait for, so that a call which fails can let go of it. */

#include <linux/fs.h>
#include <linux/pagemap.h>
#include <linux/rtnetlink.h>

#include "carving.h"

/* A hold is a kind, and above that what a function does to it. The rewriter's carve/holds.rs has the same. */
enum kind { MUTEX = 1, READING, WRITING, RTNL, INODE, FOLIO };
enum change { TAKES, TAKES_IF_ZERO, TAKES_UNLESS_ZERO, GIVES };

#define KIND(hold)	((hold) & 15)
#define CHANGE(hold)	((hold) >> 4)

static void add(struct elfsplit_upcall *call, enum kind kind, unsigned long object)
{
	if (call->hold_count < ELFSPLIT_MAX_HOLDS) {
		call->holds[call->hold_count].kind = kind;
		call->holds[call->hold_count++].object = object;
	}
}

static bool is_new(unsigned long inode)
{
	return READ_ONCE(((struct inode *)inode)->i_state) & I_NEW;
}

/* A function that fills a folio gets it locked, as its second argument. */
void elfsplit_hold_arguments(struct elfsplit_upcall *call, u8 hold)
{
	if (KIND(hold) == FOLIO && folio_test_locked((struct folio *)call->first.registers[ELFSPLIT_RSI]))
		add(call, FOLIO, call->first.registers[ELFSPLIT_RSI]);
}

/*
 * Before values are passed or stored. Whoever gets a folio or an inode may be its holder from then on,
 * and a leak is better than a second release.
 */
void elfsplit_pass_holds(struct elfsplit_upcall *call, u8 hold, const u64 *values, unsigned int count)
{
	unsigned int i = call->hold_count, j;

	while (i--) {
		unsigned long object = call->holds[i].object;
		enum kind kind = call->holds[i].kind;
		bool is_given = KIND(hold) == kind && CHANGE(hold) == GIVES, is_named = kind == RTNL;

		for (j = 0; j < (kind < INODE ? min(count, 1U) : count); j++)
			is_named |= values[j] == object;
		if (is_named && (is_given || kind == FOLIO || (kind == INODE && !is_new(object)))) {
			memmove(&call->holds[i], &call->holds[i + 1], (--call->hold_count - i) * sizeof(*call->holds));
			if (kind < INODE)
				return;
		}
	}
}

/* After a call of the kernel. */
void elfsplit_take_hold(struct elfsplit_upcall *call, u8 hold, u64 argument, u64 result)
{
	enum change change = CHANGE(hold);

	if (KIND(hold) == INODE && change == TAKES) {
		if (!IS_ERR_OR_NULL((void *)result))
			add(call, INODE, result);
	} else if (change == TAKES || change == ((u32)result ? TAKES_UNLESS_ZERO : TAKES_IF_ZERO)) {
		add(call, KIND(hold), argument);
	}
}

/* In the caller, who has taken them all. */
void elfsplit_release_holds(struct elfsplit_upcall *call)
{
	while (call->hold_count) {
		void *object = (void *)call->holds[--call->hold_count].object;

		switch (call->holds[call->hold_count].kind) {
		case MUTEX:
			mutex_unlock(object);
			break;
		case READING:
			up_read(object);
			break;
		case WRITING:
			up_write(object);
			break;
		case RTNL:
			rtnl_unlock();
			break;
		case INODE:
			if (is_new((unsigned long)object))
				iget_failed(object);
			else
				iput(object);
			break;
		case FOLIO:
			folio_unlock(object);
		}
	}
}
