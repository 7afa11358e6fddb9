// SPDX-License-Identifier: GPL-2.0
/*
 * WRITE capabilities: a bitmap for each page and principal, in chains by page, so that revoking
 * finds every holder at once.
 *
 * isolate_lines.h has the common cases, which take no lock. So words change atomically here too.
 *
 * Readers take no lock and never sleep. A record keeps its page and principal for life, and is
 * freed only when every task has slept and every interrupt has ended since it left its chain.
 */

#include <linux/mempool.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "isolate_lines.h"
#include "isolate_marks.h"

#define LOCKS		256
#define RESERVE		256
#define FIRST_LIMIT	4096

/* Every chain ends in this, which spares the check of a store a test for an empty one. */
struct elfsplit_rights elfsplit_no_rights = { .page = BIT(63), .key = BIT(63), .is_common = true, .needs_lock = true };

#define BELOW_4(not, bit)	not(BIT_ULL(bit) - 1), not(BIT_ULL((bit) + 1) - 1), \
				not(BIT_ULL((bit) + 2) - 1), not(BIT_ULL((bit) + 3) - 1)
#define BELOW_16(not, bit)	BELOW_4(not, bit), BELOW_4(not, (bit) + 4), BELOW_4(not, (bit) + 8), \
				BELOW_4(not, (bit) + 12)
#define BELOW_64(not)		BELOW_16(not, 0), BELOW_16(not, 16), BELOW_16(not, 32), BELOW_16(not, 48), not(U64_MAX)

const u64 elfsplit_bits_below[65] = { BELOW_64() }, elfsplit_bits_from[65] = { BELOW_64(~) };

/* A chain, and the slots and flags in it, change under its lock with interrupts off. */
struct elfsplit_rights *elfsplit_pages[ELFSPLIT_PAGE_BUCKETS];
static arch_spinlock_t locks[LOCKS];
static struct kmem_cache *cache;
static mempool_t *pool;

atomic_long_t elfsplit_rights_count;
/* The count at which empty records are collected. */
static long limit = FIRST_LIMIT;

/* The part of a range that lies in one page. */
struct part {
	unsigned long page;
	unsigned int first, last;
};

/* Of a range that is not empty. */
static __always_inline struct part part_of(unsigned long start, unsigned long size)
{
	return (struct part){ start & PAGE_MASK, offset_in_page(start), offset_in_page(start) + size - 1 };
}

/* Moves start and size on, and has in length how much of the rest lies in the page of start. */
#define for_each_part(length, start, size)							\
	for (; (length = min(size, PAGE_SIZE - offset_in_page(start))); start += length, size -= length)

static __always_inline unsigned long lock(unsigned long page)
{
	unsigned long flags;

	local_irq_save(flags);
	arch_spin_lock(&locks[(page >> PAGE_SHIFT) % LOCKS]);
	return flags;
}

static __always_inline void unlock(unsigned long page, unsigned long flags)
{
	arch_spin_unlock(&locks[(page >> PAGE_SHIFT) % LOCKS]);
	local_irq_restore(flags);
}

/* The bits of one word of a bitmap that a part covers. */
static __always_inline u64 mask_of(const struct part *part, unsigned int word)
{
	u64 mask = word == part->first / 64 ? U64_MAX << part->first % 64 : U64_MAX;

	return word == part->last / 64 ? mask & U64_MAX >> (63 - part->last % 64) : mask;
}

#define for_each_word(word, part) for (word = (part)->first / 64; word <= (part)->last / 64; word++)

static __always_inline u64 lines_touched_by(const struct part *part)
{
	return elfsplit_bits_from[part->first / 64] ^ elfsplit_bits_from[part->last / 64 + 1];
}

static __always_inline u64 lines_within(const struct part *part)
{
	return elfsplit_bits_from[(part->first + 63) / 64] & ~elfsplit_bits_from[(part->last + 1) / 64];
}

#define for_each_line(line, lines) for (; (lines) && (line = __ffs(lines), true); (lines) &= (lines) - 1)

static void give_bytes(struct elfsplit_rights *rights, unsigned int line, u64 mask)
{
	elfsplit_set_bits(&rights->bytes[line], mask);
	elfsplit_set_bits(&rights->filled, BIT(line));
}

static void take_bytes(struct elfsplit_rights *rights, unsigned int line, u64 mask)
{
	if (READ_ONCE(rights->lines) >> line & 1) {
		give_bytes(rights, line, ~mask);
		/* Someone may have revoked the whole line meanwhile. */
		if (!test_and_clear_bit(line, (unsigned long *)&rights->lines))
			mask = U64_MAX;
	}
	elfsplit_clear_bits(&rights->bytes[line], mask);
}

/* Eight bits of slots as the bits of their bytes. */
static u64 bytes_of(unsigned long slots)
{
	u64 bytes = 0;

	for (; slots; slots &= slots - 1)
		bytes |= 0xffULL << 8 * __ffs(slots);
	return bytes;
}

/* The slots of which a mask has any byte. */
static u8 slots_in(u8 slots, u64 mask)
{
	unsigned long rest;

	for (rest = slots; rest; rest &= rest - 1) {
		if (!(u8)(mask >> 8 * __ffs(rest)))
			slots &= ~BIT(__ffs(rest));
	}
	return slots;
}

static __always_inline bool has_part(u64 principal, unsigned long start, unsigned long size, bool with_slots)
{
	const struct part part = part_of(start, size);
	const struct elfsplit_rights *rights;
	u64 lines = lines_touched_by(&part);
	unsigned int line;

	elfsplit_for_each_record(rights, part.page) {
		if (elfsplit_acts_for(principal, rights->principal))
			lines &= ~READ_ONCE(rights->lines);
	}
	for_each_line(line, lines) {
		u64 missing = mask_of(&part, line);

		elfsplit_for_each_record(rights, part.page) {
			if (elfsplit_acts_for(principal, rights->principal))
				missing &= ~(elfsplit_held_of(rights, line) | (with_slots ? bytes_of(rights->slots[line]) : 0));
		}
		if (missing)
			return false;
	}
	return true;
}

bool elfsplit_has_range(u64 principal, unsigned long start, unsigned long size, bool with_slots)
{
	unsigned long length;

	for_each_part(length, start, size) {
		if (!has_part(principal, start, length, with_slots))
			return false;
	}
	return true;
}

static noinline bool has_slot_in(const struct elfsplit_rights *rights, unsigned long start, unsigned long size)
{
	const struct part part = part_of(start, size);
	unsigned int word;

	for_each_word(word, &part) {
		if (slots_in(rights->slots[word], mask_of(&part, word)))
			return true;
	}
	return false;
}

bool elfsplit_touches_slot(unsigned long start, unsigned long size)
{
	const struct elfsplit_rights *rights;
	unsigned long length;

	for_each_part(length, start, size) {
		elfsplit_for_each_record(rights, start & PAGE_MASK) {
			if (unlikely(rights->has_slots) && has_slot_in(rights, start, length))
				return true;
		}
	}
	return false;
}

static bool has_byte(const struct elfsplit_rights *rights, unsigned int offset)
{
	return elfsplit_held_of(rights, offset / 64) >> offset % 64 & 1 || rights->slots[offset / 64] >> offset / 8 % 8 & 1;
}

/* An instance of a module that may write a byte, or else its shared principal. */
u64 elfsplit_owner_of(u64 shared, unsigned long address)
{
	const struct elfsplit_rights *rights;

	elfsplit_for_each_record(rights, address & PAGE_MASK) {
		if (rights->principal != shared && elfsplit_shared_of(rights->principal) == shared &&
		    has_byte(rights, offset_in_page(address)))
			return rights->principal;
	}
	return shared;
}

/* The caller holds the lock. */
static bool has_slots(unsigned long page)
{
	const struct elfsplit_rights *rights;

	elfsplit_for_each_record(rights, page) {
		if (rights->has_slots)
			return true;
	}
	return false;
}

static bool is_empty(const struct elfsplit_rights *rights)
{
	return !READ_ONCE(rights->lines) && !rights->has_slots &&
	       !memchr_inv(rights->bytes, 0, sizeof(rights->bytes)) &&
	       !memchr_inv(rights->extents, 0, sizeof(rights->extents));
}

/* A grant without the lock either shows in the record, or sees the flag and is made again. */
static bool may_go(struct elfsplit_rights *rights)
{
	if (!is_empty(rights))
		return false;
	smp_store_mb(rights->needs_lock, true);
	if (is_empty(rights))
		return true;
	WRITE_ONCE(rights->needs_lock, has_slots(rights->page));
	return false;
}

/* Frees the records that are empty, and all of one module; 0 is no module. */
void elfsplit_drop_rights(u64 shared)
{
	struct elfsplit_rights *unused = NULL, *rights, **link;
	unsigned long page, flags;

	for (page = 0; page < ELFSPLIT_PAGE_BUCKETS << PAGE_SHIFT; page += PAGE_SIZE) {
		if (READ_ONCE(*elfsplit_chain_of(page)) == &elfsplit_no_rights)
			continue;
		flags = lock(page);
		for (link = elfsplit_chain_of(page); (rights = *link) != &elfsplit_no_rights;) {
			if (elfsplit_shared_of(rights->principal) != shared && !may_go(rights)) {
				link = &rights->next;
				continue;
			}
			WRITE_ONCE(*link, rights->next);
			rights->next_unused = unused;
			unused = rights;
			atomic_long_dec(&elfsplit_rights_count);
		}
		unlock(page, flags);
		cond_resched();
	}
	WRITE_ONCE(limit, FIRST_LIMIT + 2 * atomic_long_read(&elfsplit_rights_count));
	synchronize_rcu_tasks();
	synchronize_rcu();
	for (; unused; unused = rights) {
		rights = unused->next_unused;
		mempool_free(unused, pool);
	}
}

static void collect_empty(struct work_struct *work)
{
	elfsplit_drop_rights(0);
}

static DECLARE_WORK(collector, collect_empty);

/* The caller holds the lock. Reclaim could call the module, so this does without. */
static noinline struct elfsplit_rights *add_record(u64 holder, unsigned long page)
{
	struct elfsplit_rights *rights = mempool_alloc(pool, GFP_ATOMIC | __GFP_NOWARN);

	if (!rights)
		return NULL;
	memset(rights, 0, sizeof(*rights));
	rights->page = page;
	rights->principal = holder;
	rights->key = page ^ (elfsplit_tag_of(holder) ?: ELFSPLIT_NO_TAG);
	rights->is_common = !elfsplit_tag_of(holder) || holder == elfsplit_shared_of(holder);
	rights->needs_lock = has_slots(page);
	rights->next = *elfsplit_chain_of(page);
	/* Readers must see it whole. */
	smp_store_release(elfsplit_chain_of(page), rights);
	if (atomic_long_inc_return(&elfsplit_rights_count) > READ_ONCE(limit))
		queue_work(system_unbound_wq, &collector);
	return rights;
}

/* What is guarded for one holder is guarded for the next. */
static noinline void grant_around_slots(struct elfsplit_rights *own, const struct part *part)
{
	const struct elfsplit_rights *rights;
	unsigned int word;

	for_each_word(word, part) {
		u64 mask = mask_of(part, word);
		u8 guarded = 0;

		elfsplit_for_each_record(rights, part->page)
			guarded |= rights->slots[word];
		guarded = slots_in(guarded, mask);
		if (guarded) {
			own->has_slots = true;
			own->slots[word] |= guarded;
			/* A grant without the lock may have come too late to see the guard. */
			take_bytes(own, word, bytes_of(guarded));
		}
		mask &= ~bytes_of(guarded);
		if (mask == U64_MAX)
			elfsplit_set_bits(&own->lines, BIT(word));
		else
			give_bytes(own, word, mask);
	}
}

static noinline int grant_part(u64 holder, unsigned long start, unsigned long size)
{
	const struct part part = part_of(start, size);
	u64 whole = lines_within(&part), edges = lines_touched_by(&part) & ~whole;
	unsigned long flags = lock(part.page);
	struct elfsplit_rights *own = elfsplit_record_of(holder, part.page);
	unsigned int line;

	if (own == &elfsplit_no_rights)
		own = add_record(holder, part.page);
	if (own && own->needs_lock) {
		grant_around_slots(own, &part);
	} else if (own) {
		elfsplit_set_bits(&own->lines, whole);
		for_each_line(line, edges)
			give_bytes(own, line, mask_of(&part, line));
	}
	unlock(part.page, flags);
	return own ? 0 : -ENOMEM;
}

int elfsplit_grant_range(u64 holder, unsigned long start, unsigned long size)
{
	unsigned long length;

	if (elfsplit_grant_quickly(holder, start, size, false))
		return 0;
	for_each_part(length, start, size) {
		if (grant_part(holder, start, length))
			return -ENOMEM;
	}
	return 0;
}

static noinline void revoke_slots(struct elfsplit_rights *rights, const struct part *part)
{
	unsigned long gone;
	unsigned int word;

	for_each_word(word, part) {
		gone = slots_in(rights->slots[word], mask_of(part, word));
		rights->slots[word] &= ~gone;
		for (; gone; gone &= gone - 1)
			elfsplit_remove_marks(part->page + 64 * word + 8 * __ffs(gone), ELFSPLIT_SLOT,
					      ELFSPLIT_ANY, ELFSPLIT_ANY);
	}
	rights->has_slots = memchr_inv(rights->slots, 0, sizeof(rights->slots));
}

static noinline void revoke_part(unsigned long start, unsigned long size)
{
	const struct part part = part_of(start, size);
	u64 whole = lines_within(&part), touched = lines_touched_by(&part);
	unsigned long flags = lock(part.page);
	struct elfsplit_rights *rights;
	unsigned int line;

	elfsplit_for_each_record(rights, part.page) {
		u64 rest = touched & ~whole;

		elfsplit_clear_bits(&rights->lines, whole);
		rest |= READ_ONCE(rights->filled) & whole;
		elfsplit_clear_bits(&rights->filled, rest & whole);
		for_each_line(line, rest)
			take_bytes(rights, line, mask_of(&part, line));
		if (unlikely(rights->has_slots))
			revoke_slots(rights, &part);
	}
	elfsplit_for_each_record(rights, part.page) {
		if (unlikely(rights->needs_lock) && !has_slots(part.page))
			WRITE_ONCE(rights->needs_lock, false);
	}
	unlock(part.page, flags);
}

/* Whether anyone has anything in the lines that a part of a page touches. */
static __always_inline bool is_in_use(unsigned long start, unsigned long size)
{
	const struct part part = part_of(start, size);
	const struct elfsplit_rights *rights;

	elfsplit_for_each_record(rights, part.page) {
		/* In the order of elfsplit_held_of(). */
		if (READ_ONCE(rights->lines) & lines_touched_by(&part) ||
		    READ_ONCE(rights->filled) & lines_touched_by(&part))
			return true;
	}
	return false;
}

/* From every principal of every module. */
void elfsplit_revoke_range(unsigned long start, unsigned long size)
{
	unsigned long length;

	if (elfsplit_revoke_quickly(start, size))
		return;
	for_each_part(length, start, size) {
		if (is_in_use(start, length))
			revoke_part(start, length);
	}
}

/* From now on, those who hold this aligned word may store only functions of one type in it. */
int elfsplit_guard_slot(unsigned long address, u32 type)
{
	struct elfsplit_mark mark = { .address = address, .kind = ELFSPLIT_SLOT, .detail = type };
	unsigned long page = address & PAGE_MASK, flags = lock(page);
	unsigned int word = offset_in_page(address) / 64;
	u8 slot = BIT(address / 8 % 8);
	struct elfsplit_rights *rights;
	int err = 0;

	/* As in may_go(). */
	elfsplit_for_each_record(rights, page)
		smp_store_mb(rights->needs_lock, true);
	elfsplit_for_each_record(rights, page) {
		if (!(elfsplit_held_of(rights, word) & bytes_of(slot)) && !(rights->slots[word] & slot))
			continue;
		mark.holder = elfsplit_shared_of(rights->principal);
		err = elfsplit_add_mark(&mark) ?: err;
		rights->has_slots = true;
		WRITE_ONCE(rights->slots[word], rights->slots[word] | slot);
		take_bytes(rights, word, bytes_of(slot));
	}
	unlock(page, flags);
	return err;
}

/* The caller holds elfsplit_modules_mutex. Only those who isolate a module pay for the reserve. */
int elfsplit_rights_init(void)
{
	if (pool)
		return 0;
	memset_p((void **)elfsplit_pages, &elfsplit_no_rights, ELFSPLIT_PAGE_BUCKETS);
	cache = cache ?: kmem_cache_create("elfsplit_rights", sizeof(struct elfsplit_rights),
					   roundup_pow_of_two(sizeof(struct elfsplit_rights)), 0, NULL);
	pool = cache ? mempool_create_slab_pool(RESERVE, cache) : NULL;
	return pool ? 0 : -ENOMEM;
}

void elfsplit_rights_exit(void)
{
	cancel_work_sync(&collector);
	mempool_destroy(pool);
	kmem_cache_destroy(cache);
}
