// SPDX-License-Identifier: GPL-2.0
/*
 * As it loads, this gets and gives seeded ranges as three principals, and keeps a plain model of who
 * holds each byte. It tries either all that the model allows, or all that it forbids and counts.
 */

#include <linux/module.h>
#include <linux/siphash.h>
#include <linux/vmalloc.h>

#define STEPS		20000
#define SPAN		(2 * PAGE_SIZE)
#define LONGEST		(PAGE_SIZE + 256)
#define SHARED		0
#define PRINCIPALS	3

/* tenant.ann has the same numbers. */
enum step { GRANT, GRANT_FIELDS, GRANT_MEMORY, TAKE_MEMORY, REVOKE, REVOKE_FIELDS, CHECK, FREE, DROP, STORE };

static bool trespasses;
module_param(trespasses, bool, 0);
static unsigned int tried, principals = PRINCIPALS;
module_param(tried, uint, 0444);
module_param(principals, uint, 0);

static u8 *arena;
static u8 held[PRINCIPALS][SPAN + LONGEST];
static u16 extents[SPAN][PRINCIPALS];
static unsigned long newest;

static unsigned int below(unsigned int limit)
{
	static u64 state = 1;

	state = state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (state >> 33) % limit;
}

/* Mostly a whole number of lines, or one byte off. */
static unsigned long near_a_line(unsigned long limit)
{
	static const s8 errors[] = { 0, 0, 0, 0, 0, -1, 1, 8 };

	return below(8) ? (below(limit) / 64 * 64 + errors[below(8)] + limit) % limit : below(limit);
}

static void call(enum step step, unsigned long start, unsigned long size)
{
	static const siphash_key_t key;

	if (step < REVOKE)
		siphash_3u64(step, (unsigned long)arena + start, size, &key);
	else
		siphash_4u64(step, (unsigned long)arena + start, size, 0, &key);
}

static void revoke(unsigned long start, unsigned long size)
{
	int who;

	for (who = 0; who < PRINCIPALS; who++)
		memset(held[who] + start, 0, size);
}

static bool holds(unsigned long who, unsigned long start, unsigned long size)
{
	while (size && (held[who][start + size - 1] || held[SHARED][start + size - 1]))
		size--;
	return !size;
}

static bool is_tried(bool is_allowed)
{
	tried += is_allowed != trespasses;
	return is_allowed != trespasses;
}

static void store(unsigned long who, unsigned long start)
{
	unsigned long size = 1 << below(4);
	void *place = arena + start;

	if (!is_tried(holds(who, start, size)))
		return;
	if (size == 1)
		WRITE_ONCE(*(u8 *)place, 0);
	else if (size == 2)
		WRITE_ONCE(*(u16 *)place, 0);
	else if (size == 4)
		WRITE_ONCE(*(u32 *)place, 0);
	else
		WRITE_ONCE(*(u64 *)place, 0);
}

static void part_with_newest(unsigned long who, enum step step)
{
	u16 *extent = &extents[newest][extents[newest][who] ? who : SHARED];
	unsigned long size = *extent, kept = step == FREE ? 0 : below(4) ? size : size / 2;
	bool is_allowed = size && (step == DROP || holds(who, newest, size));

	if (is_tried(is_allowed) || is_allowed)
		call(step, newest, kept);
	if (!is_allowed)
		return;
	*extent = 0;
	if (step == FREE)
		memset(extents[newest], 0, sizeof(*extents));
	revoke(newest + kept, size - kept);
}

static void change(unsigned long who, enum step step, unsigned long start, unsigned long size)
{
	/* So that one allocation comes to have several holders. */
	if (step == GRANT_MEMORY && !below(4)) {
		start = newest;
		size = max3(extents[start][0], extents[start][1], extents[start][2]) ?: size;
	}
	if (step == TAKE_MEMORY)
		memset(extents[start], 0, sizeof(*extents));
	call(step, start, size);
	if (step == TAKE_MEMORY || step == REVOKE)
		revoke(start, size);
	if (step == REVOKE_FIELDS) {
		revoke(start + 8, 100);
		revoke(start + 200, 9);
	} else if (step == GRANT_FIELDS) {
		memset(held[who] + start + 8, 1, 100);
		memset(held[who] + start + 200, 1, 9);
	} else if (step != REVOKE) {
		memset(held[who] + start, 1, size);
	}
	if (step == GRANT_MEMORY || step == TAKE_MEMORY) {
		extents[start][who] = size;
		newest = start;
	}
}

static __attribute__((noipa)) void step_as(unsigned long who)
{
	unsigned long start = near_a_line(SPAN), size = near_a_line(below(4) ? 512 : LONGEST) ?: 64;
	enum step step = min_t(unsigned int, below(2 * STORE), STORE);

	if (step == STORE)
		store(who, start);
	else if (step == FREE || step == DROP)
		part_with_newest(who, step);
	else if (step != CHECK)
		change(who, step, start, size);
	else if (is_tried(holds(who, start, size)))
		call(step, start, size);
}

static int __init tenant_init(void)
{
	int i;

	arena = vmalloc(SPAN + LONGEST);
	if (!arena)
		return -ENOMEM;
	call(REVOKE, 0, SPAN + LONGEST);
	for (i = 0; i < STEPS; i++)
		step_as(PRINCIPALS - 1 - below(principals));
	call(TAKE_MEMORY, 0, SPAN + LONGEST);
	vfree(arena);
	return 0;
}

static void __exit tenant_exit(void)
{
}

module_init(tenant_init);
module_exit(tenant_exit);

MODULE_DESCRIPTION("Holds the capabilities of ranges to a model");
MODULE_LICENSE("GPL");
