/* SPDX-License-Identifier: GPL-2.0 */
/* Everything that differs between the kernels that elfsplit.ko builds for. */
#ifndef ELFSPLIT_COMPAT_H
#define ELFSPLIT_COMPAT_H

#include <linux/version.h>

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

/*
 * Bits of thread_info.flags, of which the kernel uses the lower 32. It copies the word on fork and
 * keeps it on exec, which is how a binding is inherited.
 */
#define TIF_ELFSPLIT_PROCESS	56
#define TIF_ELFSPLIT_USER	57
#define TIF_ELFSPLIT_IRQ	58

#endif
