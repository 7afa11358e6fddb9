/* SPDX-License-Identifier: GPL-2.0 */
/* What is particular to x86-64, and what differs between its kernels. */
#ifndef ELFSPLIT_COMPAT_X86_H
#define ELFSPLIT_COMPAT_X86_H

#include <asm/cpufeatures.h>

#ifndef CONFIG_VMAP_STACK
#error "stack checks need the guard pages of CONFIG_VMAP_STACK"
#endif
#ifndef CONFIG_UNWINDER_ORC
#error "failing an entry needs CONFIG_UNWINDER_ORC"
#endif

/* Whether modules can be placed far away, and move. */
#define ELFSPLIT_MOVES		1

/* Whether processes can have views. Kbuild has the same condition. */
#if defined(CONFIG_DYNAMIC_FTRACE_WITH_REGS) && !defined(CONFIG_SPLIT_KERNEL)
#define ELFSPLIT_VIEWS		1
#else
#define ELFSPLIT_VIEWS		0
#endif

/* Whether modules can be isolated. Kbuild has the same condition. */
#if defined(CONFIG_SPLIT_KERNEL) && !defined(CONFIG_SPLIT_WRITER_SETS)
#define ELFSPLIT_ISOLATES	0
#else
#define ELFSPLIT_ISOLATES	1
#endif

/* Whether carved modules can load. Kbuild has the same condition. */
#if defined(CONFIG_SPLIT_KERNEL) || !IS_BUILTIN(CONFIG_XZ_DEC)
#define ELFSPLIT_CARVES		0
#else
#define ELFSPLIT_CARVES		1
#endif

/* What a stack check leaves free. The rewriter's stack_check.rs has the same number. */
#define ELFSPLIT_STACK_MARGIN	3072

/* The cache of good targets: sets of two pointers, so that an address masked is a set's offset. */
#define ELFSPLIT_TARGET_SETS	8192
#define ELFSPLIT_TARGET_WAYS	2
#define ELFSPLIT_TARGET_SHIFT	4

/* What entry.S knows of checkpoints and contexts. gate.c holds these to the C. */
#define ELFSPLIT_CHECKPOINT_WORDS	11
#define ELFSPLIT_INTERRUPT_MASK		0xff0100
#define ELFSPLIT_TASK_CONTEXTS		0xb

/* The longest way from an entry to its gate: endbr64 and the call of __fentry__. */
#define ELFSPLIT_MAX_PREAMBLE	9

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 2, 0)
#define ELFSPLIT_CURRENT_TASK pcpu_hot
#define ELFSPLIT_PREEMPT_COUNT pcpu_hot + 8
#ifndef __ASSEMBLY__
#include <asm/current.h>
static_assert(offsetof(struct pcpu_hot, current_task) == 0);
static_assert(offsetof(struct pcpu_hot, preempt_count) == 8);
#endif
#else
#define ELFSPLIT_CURRENT_TASK current_task
#define ELFSPLIT_PREEMPT_COUNT __preempt_count
#endif

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 4, 0)
#define ELFSPLIT_HINT_UNDEFINED UNWIND_HINT_UNDEFINED
#else
#define ELFSPLIT_HINT_UNDEFINED UNWIND_HINT_EMPTY
#endif

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 4, 0)
#define elfsplit_module_text(module)		((module)->mem[MOD_TEXT].base)
#define elfsplit_module_text_size(module)	((module)->mem[MOD_TEXT].size)
#define elfsplit_init_data(module)		((module)->mem[MOD_INIT_DATA])
#define ELFSPLIT_SYMBOL_PARAMETERS(name, address) void *data, const char *name, unsigned long address
#else
#define elfsplit_module_text(module)		((module)->core_layout.base)
#define elfsplit_module_text_size(module)	((module)->core_layout.text_size)
#define elfsplit_init_data(module)		((module)->init_layout)
#define ELFSPLIT_SYMBOL_PARAMETERS(name, address) \
	void *data, const char *name, struct module *module, unsigned long address
#endif

/* The functions that map and unmap memory among the modules. */
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 10, 0)
#define ELFSPLIT_CODE_ALLOC_NAME	"execmem_alloc"
#define ELFSPLIT_CODE_FREE_NAME		"execmem_free"
#else
#define ELFSPLIT_CODE_ALLOC_NAME	"module_alloc"
#define ELFSPLIT_CODE_FREE_NAME		"module_memfree"
#endif

/* The bytes of __pfx_ padding before a compiled function. */
#ifdef CONFIG_CALL_PADDING
#define ELFSPLIT_FUNCTION_PADDING CONFIG_FUNCTION_PADDING_BYTES
#else
#define ELFSPLIT_FUNCTION_PADDING 0
#endif

#ifdef X86_FEATURE_INDIRECT_THUNK_ITS
#define ELFSPLIT_NEEDS_THUNKS \
	(boot_cpu_has(X86_FEATURE_RETPOLINE) || boot_cpu_has(X86_FEATURE_INDIRECT_THUNK_ITS))
#else
#define ELFSPLIT_NEEDS_THUNKS boot_cpu_has(X86_FEATURE_RETPOLINE)
#endif

#ifndef __ASSEMBLY__
#include <linux/ftrace.h>
#include <linux/uaccess.h>
#include <asm/fpu/api.h>
#include <asm/ibt.h>

/* In the order in which entry.S pushes and loads them. */
struct elfsplit_callee_saved {
	unsigned long rbx, rbp, r12, r13, r14, r15;
};

/* Where a call returns to, by its caller's registers and stack pointer. */
#define elfsplit_return_address(registers, sp)	(((unsigned long *)(sp))[-1])

#define elfsplit_first_argument(regs)		regs_get_kernel_argument(regs, 0)

/* The function that a kprobe by name stands in. It goes after the ENDBR. */
static inline void *elfsplit_probed_function(void *probe)
{
	u32 before;

	if (!get_kernel_nofault(before, (u32 *)probe - 1) && is_endbr(before))
		return probe - sizeof(before);
	return probe;
}

/* In a task, the FPU is unusable only between its own kernel_fpu_begin() and the end. */
static inline void elfsplit_release_fpu(void)
{
	if (!irq_fpu_usable())
		kernel_fpu_end();
}

static inline int elfsplit_checks_init(void)
{
	return 0;
}

static inline void elfsplit_checks_exit(void)
{
}

/* Makes a function call a trampoline first, with nothing else in between. */
struct elfsplit_direct_hook {
	struct ftrace_ops ops;
	unsigned long function;
};

static inline int elfsplit_hook_directly(struct elfsplit_direct_hook *hook, void *function,
					 void *trampoline)
{
	hook->function = (unsigned long)function;
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 4, 0)
	return ftrace_set_filter_ip(&hook->ops, hook->function, 0, 1) ?:
	       register_ftrace_direct(&hook->ops, (unsigned long)trampoline);
#else
	return register_ftrace_direct(hook->function, (unsigned long)trampoline);
#endif
}

static inline void elfsplit_unhook_directly(struct elfsplit_direct_hook *hook, void *trampoline)
{
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 4, 0)
	unregister_ftrace_direct(&hook->ops, (unsigned long)trampoline, true);
#else
	unregister_ftrace_direct(hook->function, (unsigned long)trampoline);
#endif
}
#endif

/*
 * The word that holds a task's bindings, and their first bit. The kernel copies it on fork and keeps
 * it on exec, which is how a binding is inherited. Of thread_info.flags it uses the lower 32 bits.
 */
#ifdef CONFIG_SPLIT_KERNEL
#define elfsplit_bindings_of(task)	(&task_thread_info(task)->syscall_work)
#define ELFSPLIT_FIRST_BINDING		SYSCALL_WORK_BIT_SPLIT
#else
#define elfsplit_bindings_of(task)	(&task_thread_info(task)->flags)
#define ELFSPLIT_FIRST_BINDING		56
#endif

#endif
