/* SPDX-License-Identifier: GPL-2.0 */
/* Isolated modules. docs/isolate-format.md describes what they bring. */
#ifndef ELFSPLIT_ISOLATION_H
#define ELFSPLIT_ISOLATION_H

#include "elfsplit.h"

/* A principal is a number: its module's serial number, and below it 0 for the shared one. */
#define ELFSPLIT_INSTANCE_BITS		40

#define ELFSPLIT_PAGE_BITS		14
#define ELFSPLIT_PAGE_BUCKETS		(1 << ELFSPLIT_PAGE_BITS)
/* A product with this has the bits that choose a page's chain at the top of its lower half. */
#define ELFSPLIT_PAGE_FACTOR		(1 << (32 - ELFSPLIT_PAGE_BITS - PAGE_SHIFT))
/* The bytes that one word of a bitmap stands for. */
#define ELFSPLIT_LINE			64
#define ELFSPLIT_SHADOW_FRAMES		124
#define ELFSPLIT_STACK_WORDS		16
/* Where a stub goes on when its contract has run. */
#define ELFSPLIT_STUB_TAIL		16

/* Offsets for the assembly, which the structures below are held to. */
#define ELFSPLIT_THREAD_PRINCIPAL	8
#define ELFSPLIT_THREAD_ENTRY		16
#define ELFSPLIT_THREAD_DEPTH		24
#define ELFSPLIT_THREAD_FRAMES		32
#define ELFSPLIT_RIGHTS_PAGE		0
#define ELFSPLIT_RIGHTS_PRINCIPAL	8
#define ELFSPLIT_RIGHTS_NEXT		16
#define ELFSPLIT_RIGHTS_LINES		24
#define ELFSPLIT_RIGHTS_KEY		40
#define ELFSPLIT_RIGHTS_IS_COMMON	48
#define ELFSPLIT_RIGHTS_BYTES		56
#define ELFSPLIT_CALL_REGISTERS		128
#define ELFSPLIT_CALL_CONTRACT		320
#define ELFSPLIT_CALL_STACK		328
#define ELFSPLIT_CALL_TARGET		336
#define ELFSPLIT_CALL_KEPT		344
#define ELFSPLIT_CALL_SIZE		368
#define ELFSPLIT_ENTRY_SIZE		552

#ifndef __ASSEMBLY__

struct elfsplit_isolation;

#if ELFSPLIT_ISOLATES

#include <linux/mm.h>
#include <linux/sched/task_stack.h>

/* The rewriter's annotations/src/ops.rs has the same numbers. */
enum elfsplit_code {
	ELFSPLIT_END,
	ELFSPLIT_ADD,
	ELFSPLIT_SUBTRACT,
	ELFSPLIT_MULTIPLY,
	ELFSPLIT_DIVIDE,
	ELFSPLIT_AND,
	ELFSPLIT_OR,
	ELFSPLIT_XOR,
	ELFSPLIT_SHIFT_LEFT,
	ELFSPLIT_SHIFT_RIGHT,
	ELFSPLIT_LESS,
	ELFSPLIT_BELOW,
	ELFSPLIT_EQUAL,
	ELFSPLIT_LOAD,
	ELFSPLIT_EXTEND_SIGN,
	ELFSPLIT_STACK_ARGUMENT,
	ELFSPLIT_JUMP_IF_ZERO,
	ELFSPLIT_REQUIRE,
	ELFSPLIT_STRING_LENGTH,
	ELFSPLIT_PAGE_ADDRESS,
	ELFSPLIT_EXTENT,
	ELFSPLIT_FORMATTED,
	ELFSPLIT_SCANNED,
	ELFSPLIT_ARGUMENT,
	ELFSPLIT_PRINCIPAL_NAMED,
	ELFSPLIT_PRINCIPAL_OWNING,
	ELFSPLIT_PRINCIPAL_GLOBAL,
	/* With a verb times 8, and a capability. */
	ELFSPLIT_FIRST_VERB = 0x40,
};

enum elfsplit_verb {
	ELFSPLIT_CHECK,
	ELFSPLIT_GRANT,
	ELFSPLIT_TAKE,
	ELFSPLIT_GIVE,
	ELFSPLIT_REVOKE,
	ELFSPLIT_SHARE,
	ELFSPLIT_LEND,
	ELFSPLIT_DROP,
};

enum elfsplit_capability {
	ELFSPLIT_WRITE,
	ELFSPLIT_OBJECT,
	ELFSPLIT_MEMORY,
	ELFSPLIT_PER_CPU,
	ELFSPLIT_REFERENCE,
	ELFSPLIT_CALL,
	ELFSPLIT_SLOT,
	ELFSPLIT_NAME,
	/* Only a mark: audit mode has logged this place. */
	ELFSPLIT_AUDITED,
};

struct elfsplit_op {
	u8 code, to, left, right;
	s32 offset;
	u64 constant;
	u32 place;
	/* For compiled code: how far its contract lies before it. */
	u32 contract;
};

enum elfsplit_subject {
	ELFSPLIT_OF_ENTRY = 1,
	ELFSPLIT_OF_IMPORT,
	ELFSPLIT_OF_INSIDE,
	ELFSPLIT_OF_POINTER,
};

struct elfsplit_isolated;

struct elfsplit_contract {
	unsigned long stub, import;
	struct elfsplit_isolated **state;
	u32 type;
	s32 fails;
	/* Distances from the contract; 0 for none. */
	u32 pre, post, name;
	u8 subject, is_unannotated, is_fatal, stack_words;
};

/* The rewriter's isolate/descriptor.rs writes this. Functions that were left alone follow it. */
struct elfsplit_isolation {
	char magic[8];
	u32 version, audits, contract_count, left_alone_count, load, unused;
	struct elfsplit_isolated **state;
	struct elfsplit_contract contracts[];
};

#define elfsplit_at(record, member) ((const void *)(record) + (record)->member)

/* An isolated module that is loaded. */
struct elfsplit_isolated {
	struct list_head link;
	struct module *module;
	const struct elfsplit_isolation *descriptor;
	u64 shared;
	atomic64_t instances;
	atomic_long_t violations;
	/* Set for good by a violation that may have left one of its locks taken. */
	bool is_disabled;
};

/* A call under a contract, on the stack. */
struct elfsplit_call {
	/* The callee's arguments on the stack. */
	u64 passed[ELFSPLIT_STACK_WORDS];
	/* Six arguments, the result, zero, and what the contract computes. */
	u64 registers[24];
	const struct elfsplit_contract *contract;
	/* The caller's arguments on the stack, just above its return address. */
	const u64 *stack;
	unsigned long target;
	/* For isolate_entry.S. */
	u64 kept[3];
};

#define ELFSPLIT_RESULT	6
#define ELFSPLIT_ZERO	7

struct elfsplit_loan {
	unsigned long address;
	/* A size, or the type of a reference. */
	u32 detail;
	u32 capability;
};

/* A call into an isolated module. */
struct elfsplit_entry {
	struct elfsplit_call call;
	struct elfsplit_entry *outer;
	u64 outer_principal;
	/* The CPU's differ from the task's only while that is being switched away from. */
	u64 outer_cpu_principal, outer_tag;
	unsigned long depth, irq_flags;
	int preempt_count;
	u16 rcu_depth;
	bool has_failed;
	u8 loan_count;
	struct elfsplit_loan loans[8];
};

/*
 * At the far end of each task's stack, which the kernel hands out zeroed. An interrupt uses that of
 * the task which it interrupts, and leaves it as it was.
 */
struct elfsplit_thread {
	unsigned long stack_end_magic;
	u64 principal;
	struct elfsplit_entry *entry;
	unsigned long depth;
	/* Lower halves: all code lies in the top 2 GiB, and no entry's frames span 4 GiB. */
	struct {
		s32 return_address;
		u32 place;
	} frames[ELFSPLIT_SHADOW_FRAMES];
};

/* What one principal may write in one page. */
struct elfsplit_rights {
	unsigned long page;
	u64 principal;
	struct elfsplit_rights *next;
	/* A bit for each line that it holds whole, so that a buffer comes and goes in one step. */
	u64 lines;
	/* A bit for each line that may have bits in bytes or slots. It is set after those, and cleared before. */
	u64 filled;
	/* Its page with its principal's tag flipped in; see elfsplit_tag_of(). */
	unsigned long key;
	/* It may serve a principal whose tag is not in the key. */
	bool is_common;
	bool has_slots;
	/* Some record of the page has slots, or this one may be about to go. */
	bool needs_lock;
	/* A bit for each further byte that it holds. */
	u64 bytes[PAGE_SIZE / ELFSPLIT_LINE];
	/* A bit for each word that it holds as a guarded function pointer, and so not otherwise. */
	u8 slots[PAGE_SIZE / ELFSPLIT_LINE];
	/* The size of its allocation that starts with each line. Others have a mark. */
	u32 extents[PAGE_SIZE / ELFSPLIT_LINE];
	struct elfsplit_rights *next_unused;
};

static_assert(offsetof(struct elfsplit_thread, principal) == ELFSPLIT_THREAD_PRINCIPAL);
static_assert(offsetof(struct elfsplit_thread, entry) == ELFSPLIT_THREAD_ENTRY);
static_assert(offsetof(struct elfsplit_thread, depth) == ELFSPLIT_THREAD_DEPTH);
static_assert(offsetof(struct elfsplit_thread, frames) == ELFSPLIT_THREAD_FRAMES);
static_assert(offsetof(struct elfsplit_rights, page) == ELFSPLIT_RIGHTS_PAGE);
static_assert(offsetof(struct elfsplit_rights, principal) == ELFSPLIT_RIGHTS_PRINCIPAL);
static_assert(offsetof(struct elfsplit_rights, next) == ELFSPLIT_RIGHTS_NEXT);
static_assert(offsetof(struct elfsplit_rights, lines) == ELFSPLIT_RIGHTS_LINES);
static_assert(offsetof(struct elfsplit_rights, key) == ELFSPLIT_RIGHTS_KEY);
static_assert(offsetof(struct elfsplit_rights, is_common) == ELFSPLIT_RIGHTS_IS_COMMON);
static_assert(offsetof(struct elfsplit_rights, bytes) == ELFSPLIT_RIGHTS_BYTES);
static_assert(offsetof(struct elfsplit_call, registers) == ELFSPLIT_CALL_REGISTERS);
static_assert(offsetof(struct elfsplit_call, contract) == ELFSPLIT_CALL_CONTRACT);
static_assert(offsetof(struct elfsplit_call, stack) == ELFSPLIT_CALL_STACK);
static_assert(offsetof(struct elfsplit_call, target) == ELFSPLIT_CALL_TARGET);
static_assert(offsetof(struct elfsplit_call, kept) == ELFSPLIT_CALL_KEPT);
static_assert(sizeof(struct elfsplit_call) == ELFSPLIT_CALL_SIZE);
static_assert(sizeof(struct elfsplit_entry) == ELFSPLIT_ENTRY_SIZE);

/* The most that one capability covers. */
#define ELFSPLIT_MAX_BYTES	(256UL << 20)
#define ELFSPLIT_GLOBAL		(BIT_ULL(ELFSPLIT_INSTANCE_BITS) - 1)

static inline struct elfsplit_thread *elfsplit_thread(void)
{
	return task_stack_page(current);
}

static inline unsigned long elfsplit_page_address(unsigned long page)
{
	return IS_ERR_OR_NULL((void *)page) ? 0 : (unsigned long)page_address((struct page *)page);
}

static inline u64 elfsplit_shared_of(u64 principal)
{
	return principal & ~ELFSPLIT_GLOBAL;
}

/*
 * An address and every record of its chain agree in the bits that choose the chain. So if a number for
 * the principal is flipped into those bits of both, one comparison checks page and principal.
 *
 * There are such tags for the first instances and modules since elfsplit.ko was loaded. Any other
 * principal runs with 0, and its records have the last tag, so their checks take the longer way.
 */
#define ELFSPLIT_TAGS_OF_A_KIND	(ELFSPLIT_PAGE_BUCKETS / 2)
#define ELFSPLIT_NO_TAG		((ELFSPLIT_PAGE_BUCKETS - 1UL) << PAGE_SHIFT)

static __always_inline unsigned long elfsplit_tag_of(u64 principal)
{
	u64 instance = principal & ELFSPLIT_GLOBAL, module = principal >> ELFSPLIT_INSTANCE_BITS;

	if (instance)
		return instance < ELFSPLIT_TAGS_OF_A_KIND ? instance << PAGE_SHIFT : 0;
	return module - 1 < ELFSPLIT_TAGS_OF_A_KIND - 2 ? (ELFSPLIT_TAGS_OF_A_KIND + module) << PAGE_SHIFT : 0;
}

/* isolate_principal.c */

DECLARE_PER_CPU(u64, elfsplit_principal);
DECLARE_PER_CPU(unsigned long, elfsplit_tag);

int elfsplit_follow_principals(void);
void elfsplit_leave_principals(void);

static __always_inline u64 elfsplit_running_principal(void)
{
	return raw_cpu_read(elfsplit_principal);
}

static __always_inline void elfsplit_set_cpu_principal(u64 principal)
{
	this_cpu_write(elfsplit_principal, principal);
	this_cpu_write(elfsplit_tag, elfsplit_tag_of(principal));
}

/* The task's own comes first: a switch or an interrupt after that sets the CPU's to the same. */
static __always_inline void elfsplit_set_principal(u64 principal)
{
	WRITE_ONCE(elfsplit_thread()->principal, principal);
	barrier();
	elfsplit_set_cpu_principal(principal);
}

/* Whether a principal may use what a holder has. */
static inline bool elfsplit_acts_for(u64 principal, u64 holder)
{
	return holder == principal || holder == elfsplit_shared_of(principal) ||
	       (holder | ELFSPLIT_GLOBAL) == principal;
}

/* The global principal has nothing of its own. */
static inline u64 elfsplit_holder_for(u64 principal)
{
	return ~principal & ELFSPLIT_GLOBAL ? principal : elfsplit_shared_of(principal);
}

/* A number of 1, 2, 4 or 8 bytes in the kernel's memory, or 0 if it cannot be read. */
static __always_inline u64 elfsplit_load(unsigned long address, unsigned long size)
{
	u64 value = 0;

	/* A fault in the lower half would be an oops, whatever the exception table says. */
	if (unlikely((long)address >= 0))
		return 0;
#define ELFSPLIT_TRY(instruction) \
	asm volatile("1: " instruction "\n2:" _ASM_EXTABLE(1b, 2b) : "+r" (value) : "r" (address) : "memory")
	if (size == 8)
		ELFSPLIT_TRY("mov (%1), %0");
	else if (size == 4)
		ELFSPLIT_TRY("mov (%1), %k0");
	else if (size == 2)
		ELFSPLIT_TRY("movzwl (%1), %k0");
	else
		ELFSPLIT_TRY("movzbl (%1), %k0");
#undef ELFSPLIT_TRY
	return value;
}

/* isolate_rights.c: who may write where. Only lookups are safe in an NMI. */

extern struct elfsplit_rights *elfsplit_pages[ELFSPLIT_PAGE_BUCKETS];
extern atomic_long_t elfsplit_rights_count;

bool elfsplit_has_range(u64 principal, unsigned long start, unsigned long size, bool with_slots);
bool elfsplit_touches_slot(unsigned long start, unsigned long size);
u64 elfsplit_owner_of(u64 shared, unsigned long address);
int elfsplit_grant_range(u64 holder, unsigned long start, unsigned long size);
void elfsplit_revoke_range(unsigned long start, unsigned long size);
int elfsplit_guard_slot(unsigned long address, u32 type);
void elfsplit_drop_rights(u64 shared);
int elfsplit_rights_init(void);
void elfsplit_rights_exit(void);

/* isolate_extents.c: who may free what. */

unsigned long elfsplit_extent_for(u64 principal, unsigned long start);
int elfsplit_set_extent(u64 holder, unsigned long start, unsigned long size);
void elfsplit_drop_extent(u64 principal, unsigned long start);
unsigned long elfsplit_revoke_extent(unsigned long start);

/* isolate_verbs.c */

bool elfsplit_may_pass(unsigned long function, u32 type);
u64 elfsplit_principal_named(struct elfsplit_isolated *isolated, unsigned long name);
int elfsplit_apply(const struct elfsplit_call *call, u8 code, unsigned long subject, u64 detail);

/* isolate_stores.c */

bool elfsplit_may_write(unsigned long start, unsigned long size, bool with_slots, unsigned long sp);
bool elfsplit_has_loan(enum elfsplit_capability capability, unsigned long address, unsigned long detail);
void elfsplit_check_store(const u64 *registers, u32 how, unsigned long ip, unsigned long sp);

/* isolate_contracts.c, isolate_formats.c */

int elfsplit_run(struct elfsplit_call *call, const struct elfsplit_op *op);
void elfsplit_run_one(struct elfsplit_call *call, const struct elfsplit_op *op);
unsigned long elfsplit_string_length(unsigned long text);
unsigned long elfsplit_formatted(const struct elfsplit_call *call, unsigned long format, unsigned long first);
unsigned long elfsplit_scanned(unsigned long format, unsigned long index);

/* isolate_calls.c: isolate_entry.S calls these. */

bool elfsplit_open(struct elfsplit_entry *entry);
void elfsplit_close(struct elfsplit_entry *entry);
void elfsplit_before(struct elfsplit_call *call);
void elfsplit_begin_around(struct elfsplit_call *call);
void elfsplit_end_around(struct elfsplit_call *call);
bool elfsplit_resolve(struct elfsplit_call *call);
void elfsplit_bad_return(unsigned long ip);

/* isolate_entry.S: where the call of an entry's function returns to. */
extern const char elfsplit_entry_back[];

/* isolate_denial.c */

__printf(4, 5) void elfsplit_deny(int check, unsigned long ip, const struct elfsplit_contract *contract,
				  const char *format, ...);

/* isolate_modules.c */

/* Changed under elfsplit_modules_mutex, read under that or RCU. */
extern struct list_head elfsplit_isolated_modules;

struct elfsplit_isolated *elfsplit_isolated_at(unsigned long address);
int elfsplit_isolate(struct module *module, const struct elfsplit_isolation *descriptor);
void elfsplit_note_isolated(struct module *module, unsigned long state);
void elfsplit_isolation_exit(void);

#else

static inline int elfsplit_isolate(struct module *module, const struct elfsplit_isolation *descriptor)
{
	return -ENOEXEC;
}

static inline void elfsplit_note_isolated(struct module *module, unsigned long state) { }
static inline void elfsplit_isolation_exit(void) { }

#endif /* ELFSPLIT_ISOLATES */
#endif /* __ASSEMBLY__ */
#endif
