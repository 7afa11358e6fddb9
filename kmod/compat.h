/* SPDX-License-Identifier: GPL-2.0 */
/* Everything that differs between the kernels that elfsplit.ko builds for, by architecture. */
#ifndef ELFSPLIT_COMPAT_H
#define ELFSPLIT_COMPAT_H

#include <linux/version.h>

#if !defined(CONFIG_JUMP_LABEL) || !defined(CONFIG_TRACEPOINTS) || !defined(CONFIG_KRETPROBES)
#error "gates and bindings need CONFIG_JUMP_LABEL, CONFIG_TRACEPOINTS and CONFIG_KRETPROBES"
#endif
#ifndef CONFIG_KALLSYMS
#error "pointer checks need CONFIG_KALLSYMS"
#endif
#if defined(CONFIG_SPLIT_KERNEL) && defined(MODULE)
#error "a split kernel has elfsplit.ko built in"
#endif

#if defined(CONFIG_X86_64)
#include "compat_x86.h"
#elif defined(CONFIG_MIPS) && defined(CONFIG_32BIT)
#include "compat_mips.h"
#else
#error "elfsplit.ko is for x86-64 and MIPS32"
#endif

#ifndef __ASSEMBLY__
#include <linux/kasan.h>

/* KASAN leaves its marks on a stack if frames go without returning. */
static inline void elfsplit_forget_frames(unsigned long start, unsigned long end)
{
#ifdef CONFIG_KASAN_GENERIC
	__memset(kasan_mem_to_shadow((void *)start), 0, (end - start) >> KASAN_SHADOW_SCALE_SHIFT);
#endif
}
#endif

#endif
