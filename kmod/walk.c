// SPDX-License-Identifier: GPL-2.0
/*
 * Adds up the bytes that a call can reach, by the shapes that the rewriter made from BTF.
 *
 * Other CPUs change the data meanwhile, and a pointer may hold anything. So the walk is bounded,
 * survives a fault, and reads only cached memory: a read of a device's registers can have effects.
 */

#include <linux/hash.h>
#include <linux/uaccess.h>
#include <asm/fixmap.h>

#include "elfsplit.h"
#include "probes.h"

#define MAX_OBJECTS	256
#define MAX_LINKS	2048
#define MAX_STRING	PAGE_SIZE
/* A larger length is taken for a negative number, or for no length at all. */
#define MAX_LENGTH	INT_MAX
#define SEEN_BITS	10

struct object {
	unsigned long address;
	u32 shape, count;
};

/* One for each CPU, used with interrupts off. */
struct elfsplit_walk {
	/* Keeps an NMI out. */
	bool is_busy;
	bool was_cut;
	const struct elfsplit_shape *shapes;
	const struct elfsplit_link *links;
	u64 bytes;
	unsigned int links_left, count, next;
	unsigned long readable_page;
	/* In the order in which they were found, which is that in which they are read. */
	struct object objects[MAX_OBJECTS];
	/* A hash table of their numbers, from 1. */
	u16 seen[1 << SEEN_BITS];
};

/* What holds pointers: an object in memory, or a call's registers and then its stack. */
struct holder {
	unsigned long start;
	const unsigned long *stack;
};

struct elfsplit_walk __percpu *elfsplit_alloc_walks(void)
{
	return alloc_percpu(struct elfsplit_walk);
}

static bool is_readable(struct elfsplit_walk *walk, unsigned long address)
{
	unsigned int level;
	pte_t *entry;

	if (address < PAGE_OFFSET || address >= FIXADDR_START)
		return false;
	if ((address & PAGE_MASK) == walk->readable_page)
		return true;
	entry = lookup_address(address, &level);
	if (!entry || (pte_flags(*entry) & (_PAGE_PRESENT | _PAGE_PCD | _PAGE_PWT)) != _PAGE_PRESENT)
		return false;
	walk->readable_page = address & PAGE_MASK;
	return true;
}

/* A number of up to 8 bytes, or 0 if it cannot be read. */
static u64 read_number(struct elfsplit_walk *walk, unsigned long address, unsigned int size)
{
	u64 number = 0;

	if (!is_readable(walk, address) || !is_readable(walk, address + size - 1) ||
	    copy_from_kernel_nofault(&number, (void *)address, size))
		return 0;
	return number;
}

static u64 read_field(struct elfsplit_walk *walk, struct holder holder, u32 offset, unsigned int size)
{
	if (holder.stack && offset >= sizeof(struct elfsplit_arguments))
		holder.start = (unsigned long)holder.stack - sizeof(struct elfsplit_arguments);
	return read_number(walk, holder.start + offset, size);
}

/* With its final zero. */
static u32 string_size(struct elfsplit_walk *walk, unsigned long address)
{
	u32 length = 0;

	while (length < MAX_STRING - 1 && read_number(walk, address + length, 1))
		length++;
	return length + 1;
}

/* Counts an object once, however many pointers lead to it. Of two sizes the larger counts. */
static void add_object(struct elfsplit_walk *walk, struct object object, u32 element_size)
{
	u32 slot = hash_long(object.address, SEEN_BITS);

	for (; walk->seen[slot]; slot = (slot + 1) % ARRAY_SIZE(walk->seen)) {
		struct object *known = &walk->objects[walk->seen[slot] - 1];

		if (known->address != object.address || known->shape != object.shape)
			continue;
		if (object.count > known->count) {
			walk->bytes += (u64)(object.count - known->count) * element_size;
			known->count = object.count;
		}
		return;
	}
	if (walk->count == MAX_OBJECTS) {
		walk->was_cut = true;
		return;
	}
	walk->objects[walk->count++] = object;
	walk->seen[slot] = walk->count;
	walk->bytes += (u64)object.count * element_size;
}

static void follow(struct elfsplit_walk *walk, struct holder holder, const struct elfsplit_link *link)
{
	unsigned long address = read_field(walk, holder, link->offset, sizeof(address));
	u32 element_size = walk->shapes[link->shape].size;
	u64 count = link->length;

	if (address < PAGE_SIZE || IS_ERR_VALUE(address))
		return;
	switch (link->kind) {
	case ELFSPLIT_LINK_OBJECT:
		count = is_readable(walk, address);
		break;
	case ELFSPLIT_LINK_STRING:
		count = is_readable(walk, address) ? string_size(walk, address) : 0;
		element_size = 1;
		/* So that many long strings end the walk too. */
		walk->links_left -= min_t(u32, walk->links_left, count / 8);
		break;
	case ELFSPLIT_LINK_COUNTED:
		count = read_field(walk, holder, link->length, link->length_size);
		break;
	}
	if (count && count <= MAX_LENGTH)
		add_object(walk, (struct object){ address, link->shape, count }, element_size);
}

/* Returns whether the walk may go on. */
static bool follow_all(struct elfsplit_walk *walk, struct holder holder,
		       const struct elfsplit_shape *shape)
{
	u32 i;

	for (i = 0; i < shape->links; i++) {
		if (!walk->links_left) {
			walk->was_cut = true;
			return false;
		}
		walk->links_left--;
		follow(walk, holder, &walk->links[shape->first_link + i]);
	}
	return true;
}

static void add_shared_variables(struct elfsplit_walk *walk, struct elfsplit_table *table,
				 u32 caller, u32 callee)
{
	const struct elfsplit_address *variables = elfsplit_part(table, variables, void);
	const struct elfsplit_function *functions = elfsplit_part(table, functions, void);
	const u32 *uses = elfsplit_part(table, uses, u32);
	const u32 *a = uses + functions[caller].first_use, *a_end = a + functions[caller].uses;
	const u32 *b = uses + functions[callee].first_use, *b_end = b + functions[callee].uses;

	while (a < a_end && b < b_end) {
		const struct elfsplit_address *variable = &variables[*a];
		u32 ours = *a, theirs = *b;

		if (ours == theirs)
			add_object(walk, (struct object){ variable->address, variable->item, 1 },
				   walk->shapes[variable->item].size);
		a += ours <= theirs;
		b += theirs <= ours;
	}
}

/* Follows the pointers in the objects that are new, and returns the bytes found since the last call. */
static u64 read_objects(struct elfsplit_walk *walk)
{
	u64 bytes;
	u32 i;

	for (; walk->next < walk->count; walk->next++) {
		const struct object *object = &walk->objects[walk->next];
		const struct elfsplit_shape *shape = &walk->shapes[object->shape];

		for (i = 0; shape->links && i < object->count; i++) {
			struct holder element = { object->address + (unsigned long)i * shape->size };

			if (!follow_all(walk, element, shape))
				break;
		}
	}
	bytes = walk->bytes;
	walk->bytes = 0;
	return bytes;
}

static void forget_objects(struct elfsplit_walk *walk)
{
	for (; walk->count; walk->count--) {
		u32 slot = hash_long(walk->objects[walk->count - 1].address, SEEN_BITS);

		while (walk->seen[slot] != walk->count)
			slot = (slot + 1) % ARRAY_SIZE(walk->seen);
		walk->seen[slot] = 0;
	}
	walk->next = 0;
}

/* Adds a call's bytes to its counter. Interrupts are off. */
void elfsplit_walk(struct elfsplit_walk __percpu *walks, struct elfsplit_table *table,
		   const struct elfsplit_probed_call *call, struct elfsplit_probe *counter)
{
	const struct elfsplit_shape *shapes = elfsplit_part(table, shapes, void);
	const struct holder arguments = { (unsigned long)call->registers, call->stack };
	struct elfsplit_walk *walk = this_cpu_ptr(walks);

	if (READ_ONCE(walk->is_busy)) {
		atomic64_add(shapes[call->shape].size, &counter->bytes);
		atomic64_inc(&table->cut_walks);
		return;
	}
	WRITE_ONCE(walk->is_busy, true);
	barrier();
	walk->shapes = shapes;
	walk->links = elfsplit_part(table, links, void);
	walk->bytes = shapes[call->shape].size;
	walk->links_left = MAX_LINKS;
	walk->readable_page = 0;
	walk->was_cut = false;

	follow_all(walk, arguments, &shapes[call->shape]);
	atomic64_add(read_objects(walk), &counter->bytes);
	if (call->caller != ELFSPLIT_KERNEL && call->callee != ELFSPLIT_KERNEL) {
		add_shared_variables(walk, table, call->caller, call->callee);
		atomic64_add(read_objects(walk), &counter->shared_bytes);
	}

	forget_objects(walk);
	if (walk->was_cut)
		atomic64_inc(&table->cut_walks);
	barrier();
	WRITE_ONCE(walk->is_busy, false);
}
