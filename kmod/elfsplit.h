/* SPDX-License-Identifier: GPL-2.0 */
#ifndef ELFSPLIT_H
#define ELFSPLIT_H

#include "compat.h"

/* The checks that can stop hardened code. */
#define ELFSPLIT_CHECK_STACK	0
#define ELFSPLIT_CHECK_FPTR	1
/* And those that can stop an isolated module. */
#define ELFSPLIT_CHECK_WRITE	2
#define ELFSPLIT_CHECK_CALL	3
#define ELFSPLIT_CHECK_RETURN	4
#define ELFSPLIT_CHECK_CONTRACT	5
#define ELFSPLIT_CHECKS		6

/* The bits of an address that choose its set in the cache of good targets. */
#define ELFSPLIT_TARGET_MASK	((ELFSPLIT_TARGET_SETS - 1) << ELFSPLIT_TARGET_SHIFT)

/* For each CPU and level of context. */
#define ELFSPLIT_MAX_CHECKPOINTS 16

#ifndef __ASSEMBLY__

#include <linux/if.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/percpu.h>
#include <linux/sched.h>
#include <linux/uaccess.h>

/* Whether this is part of a split kernel, whose patch calls what elsewhere needs a hook. */
#define ELFSPLIT_BUILT_IN IS_ENABLED(CONFIG_SPLIT_KERNEL)

#if ELFSPLIT_BUILT_IN
#include <linux/split.h>
#else
/* Only code that the compiler drops uses these. */
DECLARE_STATIC_KEY_FALSE(elfsplit_binds_interrupts);
DECLARE_STATIC_KEY_FALSE(elfsplit_binds_interfaces);
void *elfsplit_target_from(const void *site, void *function);
#endif

/* Guards every change of a binding, and the gates' state. */
extern struct mutex elfsplit_mutex;

/* 0 if it cannot be read. */
static inline unsigned long elfsplit_word_at(unsigned long address)
{
	unsigned long word;

	return get_kernel_nofault(word, (unsigned long *)address) ? 0 : word;
}

/* calibrate.c */

extern struct miscdevice elfsplit_calibrate_device;

/* context.c */

/* The bits of elfsplit_bindings_of(): why a task runs hardened. Only a split kernel has the last. */
#define ELFSPLIT_BY_PROCESS	(ELFSPLIT_FIRST_BINDING + 0)
#define ELFSPLIT_BY_USER	(ELFSPLIT_FIRST_BINDING + 1)
#define ELFSPLIT_BY_IRQ		(ELFSPLIT_FIRST_BINDING + 2)
#define ELFSPLIT_BY_ALL		(ELFSPLIT_FIRST_BINDING + 3)

/* The bits of __elfsplit_context: why code on this CPU may have to run hardened. */
#define ELFSPLIT_FOR_TASK	BIT(0)
#define ELFSPLIT_FOR_POLL	BIT(1)
#define ELFSPLIT_FOR_IRQ	BIT(2)
#define ELFSPLIT_FOR_ALL	BIT(3)

DECLARE_STATIC_KEY_FALSE(__elfsplit_bound);
DECLARE_PER_CPU(u8, __elfsplit_context);
/* Written under elfsplit_mutex. */
extern bool elfsplit_all;

int elfsplit_open_gates(void);
void elfsplit_close_gates(void);
int elfsplit_expect_gates(void);
bool elfsplit_gates_are_open(void);
int elfsplit_set_all(bool all);
bool elfsplit_task_is_bound(struct task_struct *task);
void elfsplit_refresh_this_cpu(void);
void elfsplit_refresh_cpus(void);
void elfsplit_bind_tasks(int binding, bool on);

/* ftrace_lock.c */

int elfsplit_keep_ftrace_on(void);
void elfsplit_let_ftrace_go(void);

/* gate.c */

/* The state in which hardened code was entered, for returning from there at once. */
struct elfsplit_checkpoint {
	struct elfsplit_callee_saved registers;
	/* The caller's stack pointer, as the return leaves it. */
	unsigned long sp;
	/* The place of the call as it was loaded, past any wrapper. */
	unsigned long caller;
	/* Set on a violation: the fresh stacks that are given up, linked by their "previous". */
	struct elfsplit_stack_top *skipped_stacks;
	unsigned long irq_flags;
	int preempt_count;
	int rcu_depth;
};

DECLARE_PER_CPU(unsigned long, elfsplit_entries);

bool elfsplit_gate_atomic(const struct elfsplit_callee_saved *registers, unsigned long sp,
			  unsigned long ip);
bool elfsplit_gate_anywhere(const struct elfsplit_callee_saved *registers, unsigned long sp);
struct elfsplit_checkpoint *elfsplit_checkpoint_at(unsigned long sp);
void elfsplit_forget_task_checkpoints(void);
int elfsplit_gate_init(void);
void elfsplit_gate_exit(void);

/* list.c */

union elfsplit_item {
	u32 number;
	char name[IFNAMSIZ];
};

struct elfsplit_list {
	unsigned int count;
	union elfsplit_item items[];
};

/* A binding that the operator gives as a list. */
struct elfsplit_binding {
	/* NULL while empty. Replaced under elfsplit_mutex, read under RCU. */
	struct elfsplit_list __rcu *list;
	bool has_names;
	bool uses_kprobes;
	int (*parse)(const char *text, union elfsplit_item *item);
	/* Called before the list gets its first item, and after it has lost its last. */
	int (*start)(void);
	void (*stop)(void);
	/* Optional: called after each change, when no reader has the old list any more. */
	void (*changed)(void);
};

int elfsplit_list_store(struct elfsplit_binding *binding, const char *text);
int elfsplit_list_show(struct elfsplit_binding *binding, char *buffer, size_t size);
bool elfsplit_list_has(struct elfsplit_binding *binding, u32 number);
const char *elfsplit_skip_bom(const char *text);

/* bind_*.c */

struct net_device;

extern struct elfsplit_binding elfsplit_users, elfsplit_interfaces, elfsplit_irqs;

int elfsplit_bind_task(struct task_struct *task);
int elfsplit_bind_process(pid_t pid);
void elfsplit_inherit_process(struct task_struct *child);
unsigned int elfsplit_count_bound_processes(void);
int elfsplit_process_init(void);
void elfsplit_process_exit(void);
void elfsplit_rebind_user(struct task_struct *task);
bool elfsplit_interface_is_listed(const struct net_device *device);

/* modules.c */

/* The rewriter's descriptor.rs writes this. */
struct elfsplit_descriptor {
	char magic[8];
	u32 version;
	u32 hardenings;
	u64 inverted_label;
	unsigned long hardened_start, hardened_end;
};

/* A split module that is loaded. */
struct elfsplit_module {
	struct list_head link;
	struct module *module;
	atomic_long_t violations;
	/* One for each object that was split by itself and then linked in. */
	unsigned int count;
	const struct elfsplit_descriptor *descriptors[];
};

/* Changed under elfsplit_modules_mutex, read under that or RCU. */
extern struct list_head elfsplit_modules;
extern struct mutex elfsplit_modules_mutex;

const struct elfsplit_descriptor *elfsplit_descriptor_of(const struct elfsplit_module *split,
							 unsigned long address);
bool elfsplit_is_hardened(unsigned long address);
struct elfsplit_module *elfsplit_module_at(unsigned long address);
int elfsplit_modules_init(void);
void elfsplit_modules_exit(void);

/* record.c */

struct elfsplit_table;

extern struct miscdevice elfsplit_record_device;

int elfsplit_record_add(struct module *module, struct elfsplit_table *table);
void elfsplit_record_note(struct module *module, unsigned long state);

/* fptr.c */

void elfsplit_forget_targets(void);

/* violation.c */

extern const char *const elfsplit_check_names[ELFSPLIT_CHECKS];
extern atomic_long_t elfsplit_violations[ELFSPLIT_CHECKS];

void elfsplit_stop(int check, unsigned long ip, const char *cause,
		   const struct elfsplit_checkpoint *entry);
void elfsplit_leave_sections(int preempt_count_before, int rcu_depth_before);
void elfsplit_fail_call(int check, unsigned long ip, const char *cause);
u64 elfsplit_fail_entry(int check, unsigned long ip, const char *cause,
			const struct elfsplit_checkpoint *checkpoint);
void elfsplit_end_task(int check, unsigned long ip, const char *cause);

/* violation_x86.c */

void elfsplit_violation(int check, unsigned long ip, const char *cause);
void elfsplit_stack_violation(unsigned long return_address);

/* entry.S, entry_mips.S: these go on in elfsplit_fail_entry() and elfsplit_end_task(). */

void elfsplit_rewind_to_entry(int check, unsigned long ip, const char *cause,
			      const struct elfsplit_checkpoint *checkpoint, unsigned long sp);
void elfsplit_rewind_to_end(int check, unsigned long ip, const char *cause, unsigned long sp);

/* split_kernel.c, which has more in linux/split.h */

const struct elfsplit_descriptor *elfsplit_kernel_descriptor(void);
bool elfsplit_is_hardened_kernel(unsigned long address);
void *elfsplit_copy_of(void *function);

/* symbols.c */

enum elfsplit_tracepoint {
	ELFSPLIT_SCHED_SWITCH,
	ELFSPLIT_TASK_NEWTASK,
	ELFSPLIT_IRQ_HANDLER_ENTRY,
	ELFSPLIT_IRQ_HANDLER_EXIT,
	ELFSPLIT_SCHED_PROCESS_EXIT,
	ELFSPLIT_SCHED_PROCESS_EXEC,
	ELFSPLIT_TRACEPOINTS
};

int elfsplit_hook(enum elfsplit_tracepoint tracepoint, void *probe);
void elfsplit_unhook(enum elfsplit_tracepoint tracepoint, void *probe);
void elfsplit_make_task_dead(int signal);
extern const char *elfsplit_poll_name;

void *elfsplit_find_function(const char *name);
int elfsplit_symbols_init(void);

/* status.c, sysfs.c */

char *elfsplit_status(void);
int elfsplit_sysfs_init(void);
void elfsplit_sysfs_exit(void);

#endif /* __ASSEMBLY__ */
#endif
