/* SPDX-License-Identifier: GPL-2.0 */
/* Everything that differs between the kernels that elfsplit.ko builds for. */
#ifndef ELFSPLIT_COMPAT_H
#define ELFSPLIT_COMPAT_H

#include <linux/version.h>
#include <asm/cpufeatures.h>

#ifndef CONFIG_X86_64
#error "elfsplit.ko is for x86-64"
#endif
#ifndef CONFIG_VMAP_STACK
#error "stack checks need the guard pages of CONFIG_VMAP_STACK"
#endif
#if !defined(CONFIG_JUMP_LABEL) || !defined(CONFIG_TRACEPOINTS) || !defined(CONFIG_KRETPROBES)
#error "gates and bindings need CONFIG_JUMP_LABEL, CONFIG_TRACEPOINTS and CONFIG_KRETPROBES"
#endif
#if !defined(CONFIG_KALLSYMS) || !defined(CONFIG_UNWINDER_ORC)
#error "pointer checks need CONFIG_KALLSYMS, and failing an entry CONFIG_UNWINDER_ORC"
#endif

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 2, 0)
#define ELFSPLIT_PREEMPT_COUNT pcpu_hot + 8
#ifndef __ASSEMBLY__
#include <asm/current.h>
static_assert(offsetof(struct pcpu_hot, preempt_count) == 8);
#endif
#else
#define ELFSPLIT_PREEMPT_COUNT __preempt_count
#endif

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 4, 0)
#define ELFSPLIT_HINT_UNDEFINED UNWIND_HINT_UNDEFINED
#else
#define ELFSPLIT_HINT_UNDEFINED UNWIND_HINT_EMPTY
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
#ifdef MODULE
#error "a split kernel has elfsplit.ko built in"
#endif
#define elfsplit_bindings_of(task)	(&task_thread_info(task)->syscall_work)
#define ELFSPLIT_FIRST_BINDING		SYSCALL_WORK_BIT_SPLIT
#else
#define elfsplit_bindings_of(task)	(&task_thread_info(task)->flags)
#define ELFSPLIT_FIRST_BINDING		56
#endif

#endif
