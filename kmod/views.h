/* SPDX-License-Identifier: GPL-2.0 */
/* Views: the kernel's text with all but some code masked. docs/view-design.md explains them. */
#ifndef ELFSPLIT_VIEWS_H
#define ELFSPLIT_VIEWS_H

#include <linux/miscdevice.h>
#include <linux/module.h>

#include "compat.h"

#if ELFSPLIT_VIEWS

#include <linux/jump_label.h>
#include <linux/kallsyms.h>
#include <linux/mm.h>
#include <linux/static_call.h>
#include <asm/insn.h>
#include <asm/text-patching.h>

/* What the device takes and gives. The view crate's device.rs has the same. */

#define ELFSPLIT_VIEW_PROTOCOL	1
#define ELFSPLIT_NAME_SIZE	64

enum elfsplit_view_mode {
	ELFSPLIT_ENFORCE,
	ELFSPLIT_AUDIT,
	ELFSPLIT_LEARN_BLOCKS,
	ELFSPLIT_LEARN_FUNCTIONS,
	/* Where a condemned process finishes its call. All that can be refused is, and the rest unmasked. */
	ELFSPLIT_LAST,
	/* The same when there is no page to unmask with: it has all code, and refuses only new calls. */
	ELFSPLIT_WHOLE,
};

/* Offsets in a text. */
struct elfsplit_span {
	u32 start, end;
};

/* What a view keeps of one text. User space leaves "address" and "spared" empty. */
struct elfsplit_record {
	char name[ELFSPLIT_NAME_SIZE];
	u64 fingerprint, address;
	struct elfsplit_span spared[2];
	u32 size, count;
	struct elfsplit_span kept[];
};

/* Patterns of services follow, each ended by a NUL and all padded to 8 bytes, and then records. */
struct elfsplit_view_request {
	u32 mode, services_size;
	char name[ELFSPLIT_NAME_SIZE];
	char services[];
};

/* The code of the core kernel or of a module. */
struct elfsplit_text {
	struct list_head link;
	/* NULL for the core kernel. */
	struct module *module;
	char name[ELFSPLIT_NAME_SIZE];
	u64 fingerprint;
	unsigned long start;
	u32 size;
	/* What runs where no trap may happen, and is never masked. */
	struct elfsplit_span spared[2];
	struct jump_entry *jumps, *jumps_end;
	bool was_global;
};

/* A page of text of which some bytes are masked. */
struct elfsplit_copy {
	struct hlist_node link;
	unsigned long address;
	u8 *bytes;
	unsigned int users;
	bool is_private, has_detour;
	DECLARE_BITMAP(kept, PAGE_SIZE);
};

/* In place of a copy. */
#define ELFSPLIT_ALL_MASKED	((struct elfsplit_copy *)NULL)
#define ELFSPLIT_ALL_KEPT	((struct elfsplit_copy *)1)

/* One text in one view. */
struct elfsplit_view_part {
	struct list_head link;
	const struct elfsplit_text *text;
	struct elfsplit_copy *pages[];
};

/* The kernel's image and the modules lie in the last 2 GiB. */
#define ELFSPLIT_VIEW_PMDS	2
#define ELFSPLIT_VIEW_TABLES	(ELFSPLIT_VIEW_PMDS * PTRS_PER_PMD)

struct elfsplit_view {
	struct list_head link;
	unsigned int id;
	enum elfsplit_view_mode mode;
	struct elfsplit_view_request *request;
	size_t request_size;
	/* What it kept of modules that have gone. */
	struct list_head saved_records;
	struct list_head parts;

	/* The last entry of each of its processes' top tables, and all that is private below that. */
	pgd_t entry;
	void *p4d, *pud;
	pmd_t *pmds[ELFSPLIT_VIEW_PMDS];
	pte_t *tables[ELFSPLIT_VIEW_TABLES];

	/* Open files, bindings and coming execs. */
	atomic_t holds;
	/* As last counted. */
	unsigned int processes;
	bool was_held;
	unsigned long grown_bytes, violations;
	/* The start time of the task whose call was refused last. Its pid will come again. */
	u64 refused;
};

static inline bool elfsplit_is_learning(const struct elfsplit_view *view)
{
	return view->mode == ELFSPLIT_LEARN_BLOCKS || view->mode == ELFSPLIT_LEARN_FUNCTIONS;
}

/*
 * Four locks, taken in this order:
 *
 *   elfsplit_views_mutex   guards the texts, the saved records, and starting and stopping
 *   the kernel's text_mutex  with the first, guards changes of the list of views and of their parts
 *   the kernel's pgd_lock  guards which view a new process gets, and the counts of processes
 *   elfsplit_lock_views()  guards pages and page tables, and changes of the parts too
 */
extern struct mutex elfsplit_views_mutex;

/* view.c */

extern struct list_head elfsplit_views;
extern struct elfsplit_view *elfsplit_last_view, *elfsplit_whole_view;

struct elfsplit_view *elfsplit_get_view(struct elfsplit_view_request *request, size_t size);
void elfsplit_count_view_processes(void);
int elfsplit_views_init(void);
void elfsplit_views_exit(void);

/* view_code.c */

struct elfsplit_routine {
	unsigned long start, end;
	char name[KSYM_NAME_LEN];
};

void elfsplit_function_at(const struct elfsplit_text *text, unsigned long address,
			  struct elfsplit_routine *function);
void elfsplit_complete_instructions(const struct elfsplit_text *text, unsigned long *kept);
bool elfsplit_learn_block(struct elfsplit_view_part *part, unsigned long address,
			  const struct elfsplit_routine *function);

/* view_detours.c */

bool elfsplit_detour_byte(unsigned long address, u8 *byte);
bool elfsplit_page_has_detour(unsigned long page);
void elfsplit_plan_detours(void);

/* view_device.c */

extern struct miscdevice elfsplit_view_device;

/* view_exec.c */

/* An executable whose processes get a view. */
struct elfsplit_executable {
	struct list_head link;
	dev_t device;
	unsigned long inode;
	u32 generation;
	struct elfsplit_view *view;
	char name[ELFSPLIT_NAME_SIZE];
};

/* Changed under elfsplit_views_mutex and a lock of its own. */
extern struct list_head elfsplit_executables;

int elfsplit_await_exec(struct elfsplit_view *view, bool of_child);
int elfsplit_bind_executable(struct elfsplit_view *view, struct file *file);
void elfsplit_forget_ended_waiters(void);
int elfsplit_hook_exec(void);
void elfsplit_unhook_exec(void);

/* view_hooks.c */

long elfsplit_poke_text(long write, long address, long source, long size);
int elfsplit_hook_changes(void);
void elfsplit_unhook_changes(void);
void elfsplit_await_hooked_calls(void);

/* view_lock.c */

/* A top table's last entry has this bit, which processors ignore, if it leads to a view. */
#define ELFSPLIT_VIEW_BIT	_PAGE_SOFTW1

/* The kernel's own top table. */
extern unsigned long elfsplit_whole_cr3;

static __always_inline pgd_t *elfsplit_last_entry(pgd_t *table)
{
	return &table[PTRS_PER_PGD - 1];
}

static __always_inline pgd_t *elfsplit_table_of(unsigned long cr3)
{
	return __va(cr3 & CR3_ADDR_MASK);
}

static __always_inline struct elfsplit_view *elfsplit_view_of(pgd_t *table)
{
	pgdval_t entry = READ_ONCE(elfsplit_last_entry(table)->pgd);

	if (!(entry & ELFSPLIT_VIEW_BIT))
		return NULL;
	return (void *)page_private(pfn_to_page((entry & PTE_PFN_MASK) >> PAGE_SHIFT));
}

static inline bool elfsplit_is_in_view(void)
{
	return current->mm && elfsplit_view_of(current->mm->pgd);
}

/* Puts this CPU on the whole kernel, without its user space. It must not switch tasks meanwhile. */
static __always_inline unsigned long elfsplit_leave_view(void)
{
	unsigned long cr3 = __native_read_cr3();

	if (!elfsplit_view_of(elfsplit_table_of(cr3)))
		return 0;
	native_write_cr3(elfsplit_whole_cr3 | (cr3 & CR3_PCID_MASK));
	return cr3;
}

static __always_inline void elfsplit_return_to_view(unsigned long cr3)
{
	if (cr3)
		native_write_cr3(cr3);
}

struct elfsplit_locked {
	unsigned long irq_flags, cr3;
};

struct elfsplit_locked elfsplit_lock_views(void);
void elfsplit_unlock_views(struct elfsplit_locked locked);
void elfsplit_halt_others(void);
void elfsplit_obey_halt(void);
void elfsplit_resume_others(void);
void elfsplit_flush_everywhere(void);
int elfsplit_hook_nmi(void);
void elfsplit_unhook_nmi(void);

/* view_pages.c */

struct elfsplit_view_part *elfsplit_part_at(const struct elfsplit_view *view, unsigned long address);
bool elfsplit_is_kept(const struct elfsplit_view_part *part, unsigned long address);
int elfsplit_fill_part(struct elfsplit_view *view, struct elfsplit_view_part *part, const unsigned long *kept);
void elfsplit_empty_part(struct elfsplit_view *view, struct elfsplit_view_part *part);
bool elfsplit_grow(struct elfsplit_view *view, struct elfsplit_view_part *part, unsigned long start,
		   unsigned long end);
void elfsplit_reveal(struct elfsplit_view_part *part, unsigned long start, unsigned long end);
void elfsplit_update_copies(unsigned long start, unsigned long end);
bool elfsplit_lacks_spares(void);
void elfsplit_stock_spares(void);
int elfsplit_pages_init(void);
void elfsplit_pages_exit(void);

/* view_parts.c */

int elfsplit_add_part(struct elfsplit_view *view, const struct elfsplit_text *text);
void elfsplit_remove_part(struct elfsplit_view *view, struct elfsplit_view_part *part);

/* view_records.c */

int elfsplit_check_request(const struct elfsplit_view_request *request, size_t size);
const struct elfsplit_record *elfsplit_find_record(const struct elfsplit_view *view,
						   const struct elfsplit_text *text);
void elfsplit_save_record(struct elfsplit_view *view, const struct elfsplit_view_part *part);
void elfsplit_free_records(struct elfsplit_view *view);
void *elfsplit_list_records(struct elfsplit_view *view, size_t *size);

/* view_refuse.c */

long elfsplit_refusal(const struct elfsplit_routine *function, const struct pt_regs *regs);

/* view_report.c */

enum elfsplit_consequence {
	ELFSPLIT_LOGGED,
	ELFSPLIT_REFUSED,
	ELFSPLIT_FINISHED,
	ELFSPLIT_NO_SPARES,
};

extern unsigned long elfsplit_view_violations;

void elfsplit_report_masked(struct elfsplit_view *view, unsigned long address,
			    enum elfsplit_consequence consequence);
void elfsplit_kill_soon(void);
void elfsplit_restock_soon(void);
void elfsplit_reports_init(void);
void elfsplit_finish_reports(void);

/* view_services.c */

bool elfsplit_is_dispatcher(unsigned long address);
bool elfsplit_is_on_demand(const struct elfsplit_view *view, const struct elfsplit_view_part *part,
			   const struct elfsplit_routine *function, struct pt_regs *regs);

/* view_symbols.c, with static calls by these names for the kernel's functions */

enum elfsplit_symbol {
	ELFSPLIT_STEXT, ELFSPLIT_ETEXT, ELFSPLIT_NOINSTR_START, ELFSPLIT_NOINSTR_END,
	ELFSPLIT_KPROBES_START, ELFSPLIT_JUMPS_START, ELFSPLIT_JUMPS_END, ELFSPLIT_INIT_MM,
	ELFSPLIT_PGD_LIST, ELFSPLIT_PGD_LOCK, ELFSPLIT_TEXT_MUTEX, ELFSPLIT_MODULES,
	ELFSPLIT_MODULE_MUTEX, ELFSPLIT_NET_FAMILIES, ELFSPLIT_PANIC_CPU,

	ELFSPLIT_POKE_INT3, ELFSPLIT_SOFTIRQS, ELFSPLIT_LAZY_TLB, ELFSPLIT_JUMP_LABEL_UPDATE,
	ELFSPLIT_STATIC_CALL_UPDATE, ELFSPLIT_FTRACE_MODIFY, ELFSPLIT_FTRACE_TRAMPOLINE,
	ELFSPLIT_REGISTER_KPROBE, ELFSPLIT_BPF_POKE, ELFSPLIT_BPF_TRAMPOLINE, ELFSPLIT_TEXT_POKE,
	ELFSPLIT_CODE_ALLOC, ELFSPLIT_CODE_FREE, ELFSPLIT_CHANGE_PAGES, ELFSPLIT_PGD_ALLOC, ELFSPLIT_PGD_MM,
	ELFSPLIT_SWITCH_MM, ELFSPLIT_FLUSH_MM, ELFSPLIT_NMI_ENTER, ELFSPLIT_NMI_EXIT,
	ELFSPLIT_KALLSYMS_LOOKUP, ELFSPLIT_INSN_DECODE, ELFSPLIT_GET_KPROBE, ELFSPLIT_BACKTRACE_WAIT,
	ELFSPLIT_MODULE_FINALIZE,

	/* A kernel may lack all but the first. */
	ELFSPLIT_X64_DISPATCHER, ELFSPLIT_IA32_DISPATCHER, ELFSPLIT_X32_DISPATCHER,
	ELFSPLIT_SYMBOLS
};

extern void *elfsplit_symbols[ELFSPLIT_SYMBOLS];

#define elfsplit_symbol_address(symbol)	((unsigned long)elfsplit_symbols[symbol])

/* Any function of up to seven words, of which it may use fewer. */
long elfsplit_any_function(long a, long b, long c, long d, long e, long f, long g);

#define ELFSPLIT_KERNEL_FUNCTIONS(each) \
	each(POKE_INT3) each(SOFTIRQS) each(JUMP_LABEL_UPDATE) each(STATIC_CALL_UPDATE) \
	each(FTRACE_MODIFY) each(FTRACE_TRAMPOLINE) each(REGISTER_KPROBE) each(BPF_POKE) \
	each(TEXT_POKE) each(CODE_ALLOC) each(CODE_FREE) each(CHANGE_PAGES) each(PGD_ALLOC) \
	each(PGD_MM) each(SWITCH_MM) each(FLUSH_MM) each(NMI_ENTER) each(NMI_EXIT) \
	each(KALLSYMS_LOOKUP) each(INSN_DECODE) each(GET_KPROBE) each(BPF_TRAMPOLINE) \
	each(MODULE_FINALIZE)

#define ELFSPLIT_DECLARE_CALL(name) DECLARE_STATIC_CALL(elfsplit_##name, elfsplit_any_function);
ELFSPLIT_KERNEL_FUNCTIONS(ELFSPLIT_DECLARE_CALL)

#define __elfsplit_call(name, a, b, c, d, e, f, g, ...) \
	static_call(elfsplit_##name)((long)(a), (long)(b), (long)(c), (long)(d), (long)(e), \
				     (long)(f), (long)(g))
/* Of a result that is narrower than a word, the caller must cut off the rest. */
#define elfsplit_call(name, ...) __elfsplit_call(name, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

int elfsplit_find_view_symbols(void);

/* view_tables.c */

void elfsplit_find_kernel_tables(void);
int elfsplit_make_tables(struct elfsplit_view *view);
int elfsplit_cover_text(struct elfsplit_view *view, const struct elfsplit_text *text);
void elfsplit_map_in_view(struct elfsplit_view *view, unsigned long address, const void *bytes);
void elfsplit_sync_tables(void);
unsigned int elfsplit_count_tables(const struct elfsplit_view *view);
void elfsplit_free_tables(struct elfsplit_view *view);
bool elfsplit_set_global(const struct elfsplit_text *text, bool is_global);

/* view_texts.c */

extern struct list_head elfsplit_texts;
extern struct notifier_block elfsplit_text_notifier;

int elfsplit_list_texts(void);
void elfsplit_forget_texts(void);

/* view_trap.c */

int elfsplit_on_int3(struct pt_regs *regs);

#else

static inline int elfsplit_views_init(void) { return 0; }
static inline void elfsplit_views_exit(void) { }
static inline unsigned long elfsplit_leave_view(void) { return 0; }
static inline void elfsplit_return_to_view(unsigned long cr3) { }

#endif
#endif
