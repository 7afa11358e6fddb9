/* SPDX-License-Identifier: GPL-2.0 */
/* What is particular to MIPS32. compat_x86.h explains the names that both have. */
#ifndef ELFSPLIT_COMPAT_MIPS_H
#define ELFSPLIT_COMPAT_MIPS_H

#if defined(CONFIG_CPU_MICROMIPS) || defined(CONFIG_CPU_MIPSR6) || defined(CONFIG_CPU_R3000)
#error "elfsplit.ko is not for microMIPS, release 6 or the R3000"
#endif

#define ELFSPLIT_MOVES			0
#define ELFSPLIT_VIEWS		0
#define ELFSPLIT_ISOLATES	0
#define ELFSPLIT_CARVES		0

/* A set has two targets that are called as they are, and then two with an alternate address. */
#define ELFSPLIT_TARGET_SETS		4096
#define ELFSPLIT_TARGET_WAYS		4
#define ELFSPLIT_TARGET_SHIFT		2

#define ELFSPLIT_MAX_PREAMBLE		0
#define ELFSPLIT_FUNCTION_PADDING	0

/* The kernel leaves bits 10 to 15 free. */
#define elfsplit_bindings_of(task)	(&task_thread_info(task)->flags)
#define ELFSPLIT_FIRST_BINDING		12

#ifndef __ASSEMBLY__

#include <linux/thread_info.h>
#include <asm/page.h>

#if THREAD_SIZE != 8192
#error "stack checks need stacks of 8 KiB"
#endif

/* In the order in which entry_mips.S stores and loads them. */
struct elfsplit_callee_saved {
	unsigned long s[9], ra;
};

#define elfsplit_return_address(registers, sp)	((registers)->ra)
#define elfsplit_first_argument(state)		((state)->regs[4])
#define elfsplit_probed_function(probe)		(probe)

/* The kernel itself never uses it. */
static inline void elfsplit_release_fpu(void)
{
}

/* fptr_mips.c: each returns where the branch at ip goes on, and only if it may. */

unsigned long elfsplit_check_call(unsigned long target, unsigned long ip, unsigned long sp,
				  unsigned long s8);
unsigned long elfsplit_check_jump(unsigned long target, unsigned long ip, unsigned long sp,
				  unsigned long s8);
int elfsplit_fptr_init(void);

/* violation_mips.c */

/* The registers by which the callers of hardened code are found. */
struct elfsplit_origin {
	unsigned long ip, ra, sp, s8;
	/* False before the function's prologue, and after its epilogue. */
	bool has_frame;
};

void elfsplit_violation_at(int check, const struct elfsplit_origin *origin, const char *cause);
int elfsplit_checks_init(void);
void elfsplit_checks_exit(void);

#endif /* __ASSEMBLY__ */
#endif
