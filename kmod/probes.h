/* SPDX-License-Identifier: GPL-2.0 */
/* The table in an instrumented module. docs/instrument-format.md describes it. */
#ifndef ELFSPLIT_PROBES_H
#define ELFSPLIT_PROBES_H

#include <linux/atomic.h>
#include <linux/percpu.h>
#include <linux/types.h>

#define ELFSPLIT_PROBES_VERSION		1

/* In place of a function's number. */
#define ELFSPLIT_KERNEL			U32_MAX

/* The flags of a probe. User space has further ones. */
#define ELFSPLIT_PROBE_INDIRECT		BIT(0)
#define ELFSPLIT_PROBE_IN_CALLEE	BIT(1)

struct elfsplit_probe {
	atomic64_t count;
	/* Of the arguments or the result, and of the variables that both ends use. */
	atomic64_t bytes, shared_bytes;
	union {
		struct {
			/* Its own, from the start of the table. */
			u32 offset;
			u32 callee;
		};
		/* Of an indirect call's counter: its probe's offset and the callee, or 0. */
		atomic64_t key;
	};
	u32 caller;
	u32 shape;
	u32 flags;
	u32 was_atomic;
};

struct elfsplit_function {
	u32 shape;
	/* The variables that it uses, as a rising run of their numbers. */
	u32 first_use, uses;
};

/* A type: its size and the pointers in it. Shape 0 is that of what has no known type. */
struct elfsplit_shape {
	u32 size;
	u32 first_link, links;
};

enum elfsplit_link_kind {
	/* To one object. */
	ELFSPLIT_LINK_OBJECT,
	ELFSPLIT_LINK_STRING,
	/* To as many as length says. */
	ELFSPLIT_LINK_ARRAY,
	/* To as many as the number of length_size bytes at the offset length says. */
	ELFSPLIT_LINK_COUNTED,
};

struct elfsplit_link {
	u32 offset;
	u32 shape;
	u32 length;
	u8 kind;
	u8 length_size;
	u16 unused;
};

/* A function that a pointer may lead to, or a variable. */
struct elfsplit_address {
	unsigned long address;
	/* The function's number, or the variable's shape. */
	u32 item __aligned(8);
	u32 unused;
};

static_assert(sizeof(struct elfsplit_probe) == 48 && sizeof(struct elfsplit_address) == 16);

/* Some items, at an offset from the start of the table. */
struct elfsplit_part {
	u32 offset, count;
};

struct elfsplit_table {
	char magic[8];
	u32 version;
	/* The bytes that user space gets: all up to the walk's parts, and no address. */
	u32 public_size;
	/* Indirect calls that found no free counter, and walks that ended at a limit. */
	atomic64_t lost_calls, cut_walks;
	struct elfsplit_part probes, indirect, graph;
	struct elfsplit_part functions, uses, shapes, links, targets, variables;
};

#define elfsplit_part(table, part, type) ((type *)((void *)(table) + (table)->part.offset))

/* As entry.S pushes them. A call's shape sees these, and then the arguments on the stack. */
struct elfsplit_arguments {
	unsigned long rdi, rsi, rdx, rcx, r8, r9, rax;
};

struct elfsplit_probed_call {
	const struct elfsplit_arguments *registers;
	const unsigned long *stack;
	u32 caller, callee, shape;
};

/* walk.c */

struct elfsplit_walk;

#ifdef CONFIG_X86_64
struct elfsplit_walk __percpu *elfsplit_alloc_walks(void);
void elfsplit_walk(struct elfsplit_walk __percpu *walks, struct elfsplit_table *table,
		   const struct elfsplit_probed_call *call, struct elfsplit_probe *counter);
#else
/* There is no BTF, so every shape is 0. A recording only needs a pointer that is not NULL. */
static inline struct elfsplit_walk __percpu *elfsplit_alloc_walks(void)
{
	return (struct elfsplit_walk __percpu *)alloc_percpu(char);
}

static inline void elfsplit_walk(struct elfsplit_walk __percpu *walks, struct elfsplit_table *table,
				 const struct elfsplit_probed_call *call, struct elfsplit_probe *counter)
{
}
#endif

/* count.c */

extern struct elfsplit_walk __percpu *elfsplit_recording;

void elfsplit_count(const struct elfsplit_arguments *registers, const unsigned long *pushed);
void elfsplit_sort_targets(struct elfsplit_table *table);
void elfsplit_forget_init_targets(struct elfsplit_table *table, struct module *module);
void elfsplit_reset_counts(struct elfsplit_table *table);

#endif
