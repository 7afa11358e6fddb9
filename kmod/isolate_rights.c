// SPDX-License-Identifier: GPL-2.0
/*
 * WRITE capabilities: a bitmap for each page and principal, in chains by page, so that revoking
 * finds every holder at once.
 *
 * Readers take no lock and never sleep. A record keeps its page and principal for life, and is
 * freed only when every task has slept and every interrupt has ended since it left its chain.
 */

#include <linux/mempool.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "isolation.h"

#define LOCKS		256
#define RESERVE		256
#define FIRST_LIMIT	4096

/* Every chain ends in this, which spares the check of a store a test for an empty one. */
static struct elfsplit_rights nothing = { .page = BIT(63) };

/* A chain, and the bitmaps in it, change under its lock with interrupts off. */
struct elfsplit_rights *elfsplit_pages[ELFSPLIT_PAGE_BUCKETS];
static arch_spinlock_t locks[LOCKS];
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

static __always_inline bool is_in_one_page(unsigned long start, unsigned long size)
{
	return likely(size - 1 < PAGE_SIZE - offset_in_page(start));
}

/* Moves start and size on, and has in length how much of the rest lies in the page of start. */
#define for_each_part(length, start, size)							\
	for (; (length = min(size, PAGE_SIZE - offset_in_page(start))); start += length, size -= length)

static struct elfsplit_rights **chain_of(unsigned long page)
{
	return &elfsplit_pages[(page >> PAGE_SHIFT) % ELFSPLIT_PAGE_BUCKETS];
}

#define for_each_record(rights, address)							\
	for (rights = READ_ONCE(*chain_of(address)); rights != &nothing; rights = READ_ONCE(rights->next))	\
		if (rights->page == (address))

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

static __always_inline bool covers(const struct elfsplit_rights *rights, const struct part *part)
{
	const u64 *word = &rights->bytes[part->first / 64], *last = &rights->bytes[part->last / 64];
	u64 mask = U64_MAX << part->first % 64;

	if (word != last) {
		if (~*word & mask)
			return false;
		for (; last - word > 4; word += 4) {
			if (~(word[1] & word[2] & word[3] & word[4]))
				return false;
		}
		for (mask = U64_MAX; ++word != last;) {
			if (~*word)
				return false;
		}
	}
	return !(~*word & mask & U64_MAX >> (63 - part->last % 64));
}

static noinline bool is_covered_in_pieces(u64 principal, unsigned long start, unsigned long size,
					  bool with_slots)
{
	const struct part part = part_of(start, size);
	const struct elfsplit_rights *rights;
	unsigned int word;

	for_each_word(word, &part) {
		u64 missing = mask_of(&part, word);

		for_each_record(rights, part.page) {
			if (elfsplit_acts_for(principal, rights->principal))
				missing &= ~(rights->bytes[word] | (with_slots ? bytes_of(rights->slots[word]) : 0));
		}
		if (missing)
			return false;
	}
	return true;
}

static noinline bool has_part(u64 principal, unsigned long start, unsigned long size, bool with_slots)
{
	const struct part part = part_of(start, size);
	const struct elfsplit_rights *rights;

	for_each_record(rights, part.page) {
		if (elfsplit_acts_for(principal, rights->principal) && covers(rights, &part))
			return true;
	}
	return is_covered_in_pieces(principal, start, size, with_slots);
}

static noinline bool has_parts(u64 principal, unsigned long start, unsigned long size, bool with_slots)
{
	unsigned long length;

	for_each_part(length, start, size) {
		if (!has_part(principal, start, length, with_slots))
			return false;
	}
	return true;
}

bool elfsplit_has_range(u64 principal, unsigned long start, unsigned long size, bool with_slots)
{
	if (is_in_one_page(start, size))
		return has_part(principal, start, size, with_slots);
	return has_parts(principal, start, size, with_slots);
}

bool elfsplit_touches_slot(unsigned long start, unsigned long size)
{
	const struct elfsplit_rights *rights;
	unsigned long length;
	unsigned int word;

	for_each_part(length, start, size) {
		const struct part part = part_of(start, length);

		for_each_record(rights, part.page) {
			if (!rights->has_slots)
				continue;
			for_each_word(word, &part) {
				if (slots_in(rights->slots[word], mask_of(&part, word)))
					return true;
			}
		}
	}
	return false;
}

static bool has_byte(const struct elfsplit_rights *rights, unsigned int offset)
{
	return rights->bytes[offset / 64] >> offset % 64 & 1 || rights->slots[offset / 64] >> offset / 8 % 8 & 1;
}

/* An instance of a module that may write a byte, or else its shared principal. */
u64 elfsplit_owner_of(u64 shared, unsigned long address)
{
	const struct elfsplit_rights *rights;

	for_each_record(rights, address & PAGE_MASK) {
		if (rights->principal != shared && elfsplit_shared_of(rights->principal) == shared &&
		    has_byte(rights, offset_in_page(address)))
			return rights->principal;
	}
	return shared;
}

/* Frees the records that are empty, and all of one module; 0 is no module. */
void elfsplit_drop_rights(u64 shared)
{
	struct elfsplit_rights *unused = NULL, *rights, **link;
	unsigned long page, flags;

	for (page = 0; page < ELFSPLIT_PAGE_BUCKETS << PAGE_SHIFT; page += PAGE_SIZE) {
		if (READ_ONCE(*chain_of(page)) == &nothing)
			continue;
		flags = lock(page);
		for (link = chain_of(page); (rights = *link) != &nothing;) {
			if (elfsplit_shared_of(rights->principal) != shared &&
			    (memchr_inv(rights->bytes, 0, sizeof(rights->bytes)) ||
			     memchr_inv(rights->slots, 0, sizeof(rights->slots)))) {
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
	rights->next = *chain_of(page);
	/* Readers must see it whole. */
	smp_store_release(chain_of(page), rights);
	if (atomic_long_inc_return(&elfsplit_rights_count) > READ_ONCE(limit))
		queue_work(system_unbound_wq, &collector);
	return rights;
}

/* What is guarded for one holder is guarded for the next. */
static noinline void grant_around_slots(struct elfsplit_rights *own, unsigned long start, unsigned long size)
{
	const struct part part = part_of(start, size);
	const struct elfsplit_rights *rights;
	unsigned int word;

	for_each_word(word, &part) {
		u64 mask = mask_of(&part, word);
		u8 guarded = 0;

		for_each_record(rights, part.page)
			guarded |= rights->slots[word];
		guarded = slots_in(guarded, mask);
		own->has_slots |= guarded;
		own->slots[word] |= guarded;
		own->bytes[word] |= mask & ~bytes_of(guarded);
	}
}

static __always_inline void fill(struct elfsplit_rights *rights, const struct part *part, bool value)
{
	u64 *word = &rights->bytes[part->first / 64], *last = &rights->bytes[part->last / 64];
	u64 mask = U64_MAX << part->first % 64;

	if (word != last) {
		*word = value ? *word | mask : *word & ~mask;
		/* Not a call of memset(), which costs more than these few words. */
		for (; last - word > 4; word += 4) {
			WRITE_ONCE(word[1], value ? U64_MAX : 0);
			WRITE_ONCE(word[2], value ? U64_MAX : 0);
			WRITE_ONCE(word[3], value ? U64_MAX : 0);
			WRITE_ONCE(word[4], value ? U64_MAX : 0);
		}
		for (mask = U64_MAX; ++word != last;)
			WRITE_ONCE(*word, value ? U64_MAX : 0);
	}
	mask &= U64_MAX >> (63 - part->last % 64);
	*word = value ? *word | mask : *word & ~mask;
}

static noinline int grant_part(u64 holder, unsigned long start, unsigned long size)
{
	const struct part part = part_of(start, size);
	struct elfsplit_rights *rights, *own = NULL;
	unsigned long flags = lock(part.page);
	bool has_slots = false;

	for_each_record(rights, part.page) {
		has_slots |= rights->has_slots;
		if (rights->principal == holder)
			own = rights;
	}
	own = own ?: add_record(holder, part.page);
	if (own && has_slots)
		grant_around_slots(own, start, size);
	else if (own)
		fill(own, &part, true);
	unlock(part.page, flags);
	return own ? 0 : -ENOMEM;
}

static noinline int grant_parts(u64 holder, unsigned long start, unsigned long size)
{
	unsigned long length;

	for_each_part(length, start, size) {
		if (grant_part(holder, start, length))
			return -ENOMEM;
	}
	return 0;
}

int elfsplit_grant_range(u64 holder, unsigned long start, unsigned long size)
{
	return is_in_one_page(start, size) ? grant_part(holder, start, size) : grant_parts(holder, start, size);
}

static noinline void revoke_slots(struct elfsplit_rights *rights, unsigned long start, unsigned long size)
{
	const struct part part = part_of(start, size);
	unsigned long gone;
	unsigned int word;

	for_each_word(word, &part) {
		gone = slots_in(rights->slots[word], mask_of(&part, word));
		rights->slots[word] &= ~gone;
		for (; gone; gone &= gone - 1)
			elfsplit_remove_marks(part.page + 64 * word + 8 * __ffs(gone), ELFSPLIT_SLOT,
					      ELFSPLIT_ANY, ELFSPLIT_ANY);
	}
	rights->has_slots = memchr_inv(rights->slots, 0, sizeof(rights->slots));
}

static noinline void revoke_part(unsigned long start, unsigned long size)
{
	const struct part part = part_of(start, size);
	unsigned long flags = lock(part.page);
	struct elfsplit_rights *rights;

	for_each_record(rights, part.page) {
		fill(rights, &part, false);
		if (unlikely(rights->has_slots))
			revoke_slots(rights, start, size);
	}
	unlock(part.page, flags);
}

static noinline void revoke_parts(unsigned long start, unsigned long size)
{
	unsigned long length;

	for_each_part(length, start, size)
		revoke_part(start, length);
}

/* From every principal of every module. */
void elfsplit_revoke_range(unsigned long start, unsigned long size)
{
	if (is_in_one_page(start, size))
		revoke_part(start, size);
	else
		revoke_parts(start, size);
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

	for_each_record(rights, page) {
		if (!(rights->bytes[word] & bytes_of(slot)) && !(rights->slots[word] & slot))
			continue;
		mark.holder = elfsplit_shared_of(rights->principal);
		err = elfsplit_add_mark(&mark) ?: err;
		rights->has_slots = true;
		WRITE_ONCE(rights->slots[word], rights->slots[word] | slot);
		WRITE_ONCE(rights->bytes[word], rights->bytes[word] & ~bytes_of(slot));
	}
	unlock(page, flags);
	return err;
}

/* The caller holds elfsplit_modules_mutex. Only those who isolate a module pay for the reserve. */
int elfsplit_rights_init(void)
{
	if (pool)
		return 0;
	memset_p((void **)elfsplit_pages, &nothing, ELFSPLIT_PAGE_BUCKETS);
	pool = mempool_create_kmalloc_pool(RESERVE, sizeof(struct elfsplit_rights));
	return pool ? 0 : -ENOMEM;
}

void elfsplit_rights_exit(void)
{
	cancel_work_sync(&collector);
	mempool_destroy(pool);
}
