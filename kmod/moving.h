/* SPDX-License-Identifier: GPL-2.0 */
/* Modules whose code runs at a random far address. docs/pic-format.md describes them. */
#ifndef ELFSPLIT_MOVING_H
#define ELFSPLIT_MOVING_H

/* The offsets in struct elfsplit_handle. */
#define ELFSPLIT_HANDLE_ENTERS		0
#define ELFSPLIT_HANDLE_EXITS		8
#define ELFSPLIT_HANDLE_DISTANCE	16
#define ELFSPLIT_HANDLE_SUCCESSOR	24

/* The distance of a mapping that takes no more calls. It flips the sign of an address. */
#define ELFSPLIT_RETIRED_BIT		63

/* The words of stack arguments that an entry passes on. The rewriter's frames.rs has it too. */
#define ELFSPLIT_PASSED_WORDS		8
/* How many stacks a CPU keeps at hand. */
#define ELFSPLIT_STACK_SLOTS		4

#ifndef __ASSEMBLY__

#include <linux/kprobes.h>
#include <linux/llist.h>
#include <linux/module.h>
#include <linux/percpu.h>

#include "compat.h"

#define ELFSPLIT_PIC_VERSION	1

#define ELFSPLIT_RERANDOMIZE	BIT(0)
#define ELFSPLIT_ENCRYPT	BIT(1)
#define ELFSPLIT_STACKS		BIT(2)

struct elfsplit_range {
	unsigned long start, end;
};

enum { ELFSPLIT_TEXT, ELFSPLIT_GOT, ELFSPLIT_KEY, ELFSPLIT_DATA, ELFSPLIT_MOVING_SECTIONS };

/* The rewriter's pic/descriptor.rs writes this. */
struct elfsplit_pic {
	char magic[8];
	u32 version;
	u32 flags;
	const void *placed;
	struct elfsplit_range moving[ELFSPLIT_MOVING_SECTIONS], entries, plt, thunks;
};

/*
 * What enter.S knows of a mapping, once for each CPU. A caller may use one that is long out of
 * date, so it lives as long as its module, and its counters are never reset.
 */
struct elfsplit_handle {
	unsigned long enters, exits;
	unsigned long distance;
	/* The module's word with its present handle. */
	unsigned long successor;
};

/* A module's moving part at one address. */
struct elfsplit_mapping {
	/* In its placement's list of those that are mapped, oldest first, or else of the spare ones. */
	struct list_head link, spare_link;
	struct elfsplit_handle __percpu *handle;
	/* From where the part was loaded. */
	unsigned long distance;
	struct page *key_page;
	unsigned long key;
	/* In jiffies. */
	unsigned long retired_at;
};

/* A jump label in moved code, as it was loaded. */
struct elfsplit_jump {
	unsigned long address, target;
	const struct static_key *key;
	u8 size;
	bool is_inverted;
};

/* A position-independent module. This outlives the module, until the kernel has freed its pages. */
struct elfsplit_placement {
	struct list_head link;
	/* NULL once it is going. */
	struct module *module;
	char name[MODULE_NAME_LEN];
	struct elfsplit_pic layout;
	/* Of each moving section, with a reference. */
	struct page **pages[ELFSPLIT_MOVING_SECTIONS];
	struct list_head mappings, spare_mappings;
	struct elfsplit_jump *jumps;
	unsigned int jump_count;
	struct kprobe_blacklist_entry *ban;
	bool has_told_of_holder;
};

/*
 * Guards the placements, their mappings, the arena and the set of stacks. Code with interrupts
 * off may also read the lists of placements and of mappings: elfsplit_flush() waits for it.
 */
extern struct mutex elfsplit_moving_mutex;

/* arena.c */

extern struct elfsplit_range elfsplit_arena;
extern unsigned long elfsplit_page_tables;

static inline bool elfsplit_in_arena(unsigned long address)
{
	return ELFSPLIT_MOVES && address >= elfsplit_arena.start && address < elfsplit_arena.end;
}

int elfsplit_reserve_arena(void);
void elfsplit_release_arena(void);
unsigned long elfsplit_random_address(unsigned long size, unsigned long align);
bool elfsplit_is_vacant(unsigned long start, unsigned long size);
int elfsplit_map(unsigned long start, struct page **pages, unsigned long count, pgprot_t protection);
void elfsplit_unmap(unsigned long start, unsigned long count);
void elfsplit_flush(void);
void elfsplit_write_read_only(unsigned long address, const void *bytes, size_t size);

/* mapping.c */

int elfsplit_add_mapping(struct elfsplit_placement *placement);
bool elfsplit_is_drained(const struct elfsplit_mapping *mapping);
void elfsplit_remove_mapping(struct elfsplit_placement *placement, struct elfsplit_mapping *mapping);
void elfsplit_free_mapping(struct elfsplit_mapping *mapping);
struct elfsplit_placement *elfsplit_find_mapping(unsigned long address,
						 const struct elfsplit_mapping **found);
unsigned long elfsplit_loaded_address(unsigned long address);

/* moving_symbols.c */

int elfsplit_find_moving_symbols(void);
struct vm_struct *elfsplit_get_vm_area(unsigned long size, unsigned long flags, unsigned long start,
				       unsigned long end);
enum bug_trap_type elfsplit_report_bug(unsigned long address, struct pt_regs *regs);
struct kprobe_blacklist_entry *elfsplit_ban_kprobes(unsigned long start, unsigned long end);
void elfsplit_allow_kprobes(struct kprobe_blacklist_entry *ban);

/* placement.c */

extern struct list_head elfsplit_placements;

int elfsplit_place(struct module *module, const struct elfsplit_pic *layout);
void elfsplit_note_going(struct module *module);
bool elfsplit_has_lingering_calls(void);
bool elfsplit_reap_placements(void);
void elfsplit_placements_exit(void);

/* plt.c */

void elfsplit_relax_stubs(const struct elfsplit_pic *layout);

/* rerandomize.c */

extern unsigned int elfsplit_rerandomize_ms;
extern unsigned long elfsplit_moves, elfsplit_failed_moves;

int elfsplit_start_mover(void);
void elfsplit_stop_mover(void);
void elfsplit_wake_mover(void);

/* stacks.c */

/* The top of a fresh stack. */
struct elfsplit_stack_top {
	/* The stack before, where its entry's handle lies. */
	unsigned long *previous;
	struct elfsplit_stack *stack;
};

DECLARE_PER_CPU(struct elfsplit_stack_top *, elfsplit_stack_slots[ELFSPLIT_STACK_SLOTS]);
extern unsigned long elfsplit_stack_count;
extern atomic_long_t elfsplit_stack_misses;

static inline struct elfsplit_stack_top *elfsplit_top_of(unsigned long sp)
{
	return (struct elfsplit_stack_top *)ALIGN(sp + 1, THREAD_SIZE) - 1;
}

struct elfsplit_stack_top *elfsplit_take_stack(void);
void elfsplit_give_stack(struct elfsplit_stack_top *top);
bool elfsplit_abandon_stack(struct elfsplit_stack_top *top);
int elfsplit_stock_stacks(void);
void elfsplit_move_stacks(void);
bool elfsplit_reap_stacks(void);
void elfsplit_free_stacks(void);

/* usercopy.c */

int elfsplit_hook_usercopy(void);
void elfsplit_unhook_usercopy(void);

/* traps.c, names.c */

int elfsplit_list_jumps(struct elfsplit_placement *placement);
int elfsplit_hook_traps(void);
void elfsplit_unhook_traps(void);
int elfsplit_hook_names(void);
void elfsplit_unhook_names(void);

/* frames.c */

struct elfsplit_frame {
	/* Where it goes on, and the same as an address that the kernel knows. */
	unsigned long address, loaded_address;
	unsigned long sp;
	/* Whether it was interrupted, whether it is a guess, and whether a tracer has its return. */
	bool has_registers, is_unreliable, is_hooked;
	/* If it is an entry into a module that moves: where its handle lies, and its stack if fresh. */
	unsigned long *handle;
	struct elfsplit_stack_top *stack;
};

void elfsplit_walk_frames(bool (*visit)(const struct elfsplit_frame *frame, void *data), void *data);
unsigned long elfsplit_caller_at(unsigned long ip, unsigned long sp);
unsigned long elfsplit_caller_of(const struct elfsplit_frame *frame);
bool elfsplit_close_entry(unsigned long *place);
void elfsplit_abandon_entries(void);

/* enter.S: where each kind of entry goes on when moved code returns. */

extern char elfsplit_back[], elfsplit_back_args[], elfsplit_back_stack[], elfsplit_back_stack_args[];
extern char elfsplit_usercopy_trampoline[];

#endif /* __ASSEMBLY__ */
#endif
