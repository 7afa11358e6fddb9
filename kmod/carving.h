/* SPDX-License-Identifier: GPL-2.0 */
/* Carved modules, and the channel to their programs. docs/carve-format.md describes both. */
#ifndef ELFSPLIT_CARVING_H
#define ELFSPLIT_CARVING_H

#include "elfsplit.h"

/* The most words of arguments on the stack. */
#define ELFSPLIT_CARVED_WORDS	16

#ifndef __ASSEMBLY__

struct elfsplit_carving;

#if ELFSPLIT_CARVES

#include <linux/kref.h>
#include <linux/wait.h>

/* The rewriter's carve/sites.rs has the same numbers. */
enum elfsplit_site_kind {
	ELFSPLIT_SITE_LOAD = 1,
	ELFSPLIT_SITE_STORE,
	ELFSPLIT_SITE_UPDATE,
	ELFSPLIT_SITE_MOVS,
	ELFSPLIT_SITE_STOS,
	ELFSPLIT_SITE_COPY,
	ELFSPLIT_SITE_FILL,
	ELFSPLIT_SITE_WARN,
	ELFSPLIT_SITE_BUG,
	ELFSPLIT_SITE_LIBRARY,
	ELFSPLIT_SITE_CALL,
	ELFSPLIT_SITE_INDIRECT,
};

#define ELFSPLIT_SITE_LOCKED	BIT(0)
#define ELFSPLIT_SITE_BITS	BIT(1)
#define ELFSPLIT_SITE_REPEATS	BIT(2)
#define elfsplit_results_of(site) ((site)->flags >> 4)

/* A place at which moved code needs the kernel. */
struct elfsplit_site {
	u8 kind;
	/* Bytes, or for a call the words on the stack. */
	u8 size;
	u8 flags, registers;
	/* A bit for each register that may hold nothing of use. */
	u8 dead;
	u8 hold;
	u16 function;
	u32 offset;
	/* The first of its operands: an address or a target, and then a value or each register. */
	u32 operands;
};

struct elfsplit_moved {
	u32 stub, operands;
	s32 fails;
	u8 registers, words, result_size, hold;
};

/* In place of a size: the result may be a pointer, or a small number that was written over one. */
#define ELFSPLIT_UNKNOWN_RESULT 255

/* A function that gets every register has no prototype of its own, so it may have a result after all. */
#define elfsplit_result_size(function) \
	((function)->registers == ELFSPLIT_REGISTERS ? ELFSPLIT_UNKNOWN_RESULT : (function)->result_size)

struct elfsplit_place {
	unsigned long start, size;
};

/* Where a pointer may be from. The upper two bits of an origin say what the others number. */
struct elfsplit_source {
	u32 origin;
	s32 offset;
};

#define ELFSPLIT_ANY_OFFSET		S32_MIN
#define ELFSPLIT_FROM_FRAME		1
#define ELFSPLIT_FROM_STACK		2
#define ELFSPLIT_FROM_ANYWHERE		3
#define ELFSPLIT_FROM_TASK		4
#define ELFSPLIT_FROM_ARGUMENT(function, n) (1U << 30 | (function) << 3 | (n))
#define ELFSPLIT_FROM_SITE(site)	(2U << 30 | (site))
#define ELFSPLIT_FROM_PLACE		(3U << 30)

/* The rewriter's carve/descriptor.rs writes this. The five tables follow it, the last three packed. */
struct elfsplit_carving {
	char magic[8];
	u32 version, size;
	u64 identity;
	u32 place_count, function_count, site_count, source_count, operand_count, unused;
};

enum { ELFSPLIT_RDI, ELFSPLIT_RSI, ELFSPLIT_RDX, ELFSPLIT_RCX, ELFSPLIT_RAX = 6, ELFSPLIT_REGISTERS };

#define ELFSPLIT_RETURN	U32_MAX

/* What a thread of the program and the kernel say to each other. */
struct elfsplit_message {
	u32 site, commits;
	u64 address, value, bit, sp;
	u64 registers[ELFSPLIT_REGISTERS];
	/* The kernel writes these as a call starts. */
	u64 stack_distance, task;
	u32 preempt_count, cpu;
	u64 node, canary;
};

struct elfsplit_attachment {
	u64 identity;
	char name[56];
	u64 message, stack_top, places;
};

#define ELFSPLIT_ATTACH		_IOW(0xe5, 0x20, struct elfsplit_attachment)
#define ELFSPLIT_EXCHANGE	_IO(0xe5, 0x21)

/* What a thread is to do after an exchange. */
enum elfsplit_answer { ELFSPLIT_GO_ON, ELFSPLIT_START, ELFSPLIT_SPAWN, ELFSPLIT_RETRY, ELFSPLIT_ENTER };

/* A carved module that is loaded, or that a thread is still attached to. */
struct elfsplit_carved {
	struct list_head link;
	struct kref users;
	struct module *module;
	char name[MODULE_NAME_LEN];
	const void *original;
	/* An unpacked copy, which outlives the module. Only places in init memory change, to nothing. */
	struct elfsplit_carving *carving;
	struct elfsplit_place *places;
	const struct elfsplit_moved *functions;
	const struct elfsplit_site *sites;
	const struct elfsplit_source *sources;
	const u32 *operands;
	struct elfsplit_place text;
	unsigned long *function_starts;
	u64 canary;

	/* Guards the rest, each call's stage, and which thread has which call. */
	spinlock_t lock;
	struct list_head queued, spare;
	wait_queue_head_t idle_threads;
	unsigned int threads, busy_threads, waiting;
	bool is_spawning, is_gone;
	unsigned long absent_since, spawning_since;
	u64 upcalls, downcalls, accesses, cost_ns, resumed;
	/* These two change in any context. */
	atomic_long_t failures;
	atomic_t is_pinned;
};

static inline void *elfsplit_stub_of(const struct elfsplit_carved *carved, u32 function)
{
	return (void *)carved->places[carved->functions[function].stub].start;
}

#define ELFSPLIT_STACK_SIZE	(16UL << 10)
#define ELFSPLIT_STACK_END	(ELFSPLIT_STACK_SIZE / sizeof(u64))

/* The stack of moved code, as the kernel has it. */
struct elfsplit_mirror {
	u64 words[ELFSPLIT_STACK_END];
	/* What both sides last agreed on. */
	u64 agreed[ELFSPLIT_STACK_END];
};

/* A pointer that the kernel has given the program during a call. */
struct elfsplit_grant {
	unsigned long pointer;
	u32 origin, next;
	/* The object that it points into, once that was needed. */
	struct elfsplit_place object;
};

#define ELFSPLIT_GRANT_CHAINS	32
#define ELFSPLIT_MAX_HOLDS	16

/* Whose turn it is. */
enum elfsplit_stage { ELFSPLIT_QUEUED, ELFSPLIT_RUNNING, ELFSPLIT_ASKED, ELFSPLIT_ENDED };

struct elfsplit_server;

/*
 * A call of a moved function. It is used again, and freed only with its module. While it is running,
 * the thread changes it under the mutex; at any other stage it is the caller's.
 */
struct elfsplit_upcall {
	struct list_head link;
	struct mutex mutex;
	wait_queue_head_t queue;
	struct elfsplit_carved *carved;
	struct elfsplit_mirror *mirror;
	struct elfsplit_grant *grants;
	u64 *log;
	u32 grant_room, log_room;
	struct elfsplit_message first, request;
	/* The words on the stack of the first, and of the request. */
	u64 arguments[ELFSPLIT_CARVED_WORDS], passed[ELFSPLIT_CARVED_WORDS];
	struct {
		unsigned long object;
		u8 kind;
	} holds[ELFSPLIT_MAX_HOLDS];

	struct_group(fresh,
		struct elfsplit_server *thread;
		struct task_struct *caller;
		unsigned long caller_sp;
		/* When a thread last took it, or 0. */
		unsigned long taken_at;
		enum elfsplit_stage stage;
		u32 function, grant_count, hold_count, downcalls, accesses;
		u32 chains[ELFSPLIT_GRANT_CHAINS];
		/* How many words the log has, and how many of them the thread has got. */
		u32 log_length, log_position;
		/* The first word of the mirror that the request shares; 0 if it shares none. */
		u32 shared_from;
		/* A word there that the request stores, and that is no pointer of the kernel's giving. */
		const u64 *own_word;
		u64 loaded;
		/* While the channel is metered: the CPU time of both sides, and the caller's when that was last added. */
		u64 cost_ns, since;
		/* Why it has failed, and the site and the address that this is about. */
		const char *failure;
		const struct elfsplit_site *failed_site;
		unsigned long failed_address;
		bool has_shared_stack, has_effects, has_lent_module, has_lost_log;
	);
};

/* A thread of a program. */
struct elfsplit_server {
	/* Whoever has set this is in an ioctl, and owns what no lock guards. */
	unsigned long is_entered;
	struct elfsplit_carved *carved;
	struct task_struct *task;
	struct elfsplit_message __user *own_message;
	unsigned long stack_top;
	wait_queue_head_t queue;
	/* These three change under the module's lock. */
	struct elfsplit_upcall *call;
	bool has_answer, has_left;

	bool awaits_answer, shares_stack, changes_stack;
	const struct elfsplit_mirror *mirror;
	u32 shared_from;
	/* Its CPU time when that was last charged to a call. */
	u64 since;
	struct elfsplit_message message;
	u64 stack[ELFSPLIT_STACK_END];
};

/* carve_calls.c */

/* What carve_entry.S has on the stack. */
struct elfsplit_upcall_frame {
	u64 registers[ELFSPLIT_REGISTERS], kept[2], stub;
	const struct elfsplit_moved *function;
	u64 caller, arguments[];
};

extern unsigned int elfsplit_deadline_ms;

void elfsplit_upcall(struct elfsplit_upcall_frame *frame);
bool elfsplit_call_program(struct elfsplit_carved *carved, u32 function, struct elfsplit_upcall_frame *frame);
void elfsplit_queue_again(struct elfsplit_upcall *call);
void elfsplit_free_calls(struct elfsplit_carved *carved);

/* Keeps the first cause. Returns an error for the caller to pass on. */
static inline int elfsplit_refuse(struct elfsplit_upcall *call, const char *cause, unsigned long address)
{
	if (!call->failure) {
		call->failure = cause;
		call->failed_address = address;
	}
	return -EPERM;
}

/* carve_device.c */

extern struct miscdevice elfsplit_carve_device;

void elfsplit_answer_thread(struct elfsplit_upcall *call);
void elfsplit_dismiss_thread(struct elfsplit_upcall *call);
bool elfsplit_kill_if_running(struct elfsplit_upcall *call);
bool elfsplit_has_dead_thread(struct elfsplit_upcall *call);

/* carve_entry.S */

void elfsplit_invoke(unsigned long target, u64 *registers, const u64 *words);

/* carve_grants.c */

int elfsplit_grant(struct elfsplit_upcall *call, u32 origin, unsigned long pointer);
bool elfsplit_reaches(struct elfsplit_upcall *call, u32 operand, unsigned long start, unsigned long size,
		      bool is_range);
bool elfsplit_may_give(struct elfsplit_upcall *call, u32 operand, unsigned long value);
bool elfsplit_is_known(struct elfsplit_upcall *call, unsigned long pointer);

/* carve_holds.c */

void elfsplit_hold_arguments(struct elfsplit_upcall *call, u8 hold);
void elfsplit_pass_holds(struct elfsplit_upcall *call, u8 hold, const u64 *values, unsigned int count);
void elfsplit_take_hold(struct elfsplit_upcall *call, u8 hold, u64 argument, u64 result);
void elfsplit_release_holds(struct elfsplit_upcall *call);

/* carve_log.c */

void *elfsplit_make_room(void *array, u32 *room, u32 used, u32 needed, size_t size);
int elfsplit_reserve_reply(struct elfsplit_upcall *call);
int elfsplit_log_reply(struct elfsplit_upcall *call, enum elfsplit_answer answer);
int elfsplit_next_reply(struct elfsplit_upcall *call, struct elfsplit_message *message, u64 *stack,
			bool *changes_stack);

/* carve_messages.c */

const char *elfsplit_read_request(struct elfsplit_server *thread);
enum elfsplit_stage elfsplit_take_request(struct elfsplit_server *thread, struct elfsplit_upcall *call);

/* carve_mirror.c */

static inline bool elfsplit_is_mirrored(const struct elfsplit_mirror *mirror, unsigned long address)
{
	return address - (unsigned long)mirror->words <= ELFSPLIT_STACK_SIZE;
}

u64 elfsplit_stack_word(struct elfsplit_upcall *call, u64 word);
void elfsplit_merge_stack(struct elfsplit_upcall *call, const u64 *stack);
long elfsplit_list_stack_changes(struct elfsplit_upcall *call, u64 *pairs);

/* carve_modules.c */

/* Changed under elfsplit_modules_mutex, read under that or RCU. */
extern struct list_head elfsplit_carved_modules;

struct elfsplit_carved *elfsplit_add_carved(const char *name, struct module *module,
					    const struct elfsplit_carving *carving);
void elfsplit_remove_carved(struct elfsplit_carved *carved);
struct elfsplit_carved *elfsplit_await_carved(const struct elfsplit_attachment *attachment);
void elfsplit_put_carved(struct elfsplit_carved *carved);
int elfsplit_carve(struct module *module, const struct elfsplit_carving *carving);
void elfsplit_note_carved(struct module *module, unsigned long state);

/* carve_objects.c */

/* Whether a number may be an address in the kernel. */
static inline bool elfsplit_is_pointer(unsigned long value)
{
	return value >= PAGE_OFFSET && value < MODULES_END;
}

int elfsplit_objects_init(void);
bool elfsplit_is_mapped(unsigned long address);
unsigned long *elfsplit_map_functions(struct module *module);
bool elfsplit_is_function(const struct elfsplit_carved *carved, unsigned long address);
struct elfsplit_place elfsplit_object_at(const struct elfsplit_upcall *call, unsigned long pointer);
bool elfsplit_is_within(struct elfsplit_place object, unsigned long start, unsigned long size);

/* carve_requests.c */

static inline bool elfsplit_has_registers(const struct elfsplit_site *site)
{
	return site->kind > ELFSPLIT_SITE_UPDATE;
}

int elfsplit_check_site(struct elfsplit_upcall *call);
bool elfsplit_needs_caller(const struct elfsplit_upcall *call);
int elfsplit_serve_request(struct elfsplit_upcall *call);

/* carve_timing.c */

struct elfsplit_timing;

extern bool elfsplit_meters_channel;

int elfsplit_set_metering(bool on);
u64 elfsplit_cpu_time(void);

/* The task's CPU time while the channel is metered, and else 0. */
static inline u64 elfsplit_read_meter(void)
{
	return unlikely(READ_ONCE(elfsplit_meters_channel)) ? elfsplit_cpu_time() : 0;
}

/* Adds the time since a reading to the cost of a call, and returns a new reading. */
static inline u64 elfsplit_charge(struct elfsplit_upcall *call, u64 since)
{
	u64 now = elfsplit_read_meter();

	if (unlikely(now) && since)
		call->cost_ns += now - since;
	return now;
}

struct elfsplit_timing *elfsplit_begin_timing(u64 identity);
s64 elfsplit_time_upcall(struct elfsplit_timing *timing, u64 work);
void elfsplit_end_timing(struct elfsplit_timing *timing);

static inline int elfsplit_carving_init(void)
{
	return misc_register(&elfsplit_carve_device);
}

static inline void elfsplit_carving_exit(void)
{
	misc_deregister(&elfsplit_carve_device);
}

#else

static inline int elfsplit_carve(struct module *module, const struct elfsplit_carving *carving)
{
	return -ENOEXEC;
}

static inline void elfsplit_note_carved(struct module *module, unsigned long state) { }
static inline int elfsplit_carving_init(void) { return 0; }
static inline void elfsplit_carving_exit(void) { }

#endif /* ELFSPLIT_CARVES */
#endif /* __ASSEMBLY__ */
#endif
