/* SPDX-License-Identifier: GPL-2.0 */
/* For the assembly that isolated code calls. */
#ifndef ELFSPLIT_ISOLATE_ASM_H
#define ELFSPLIT_ISOLATE_ASM_H

#include <linux/linkage.h>
#include <linux/objtool.h>
#include <asm/asm.h>
#include <asm/nospec-branch.h>
#include <asm/page_types.h>
#include <asm/percpu.h>
#include <asm/unwind_hints.h>

#include "isolation.h"

.macro THREAD register:req
	mov	PER_CPU_VAR(ELFSPLIT_CURRENT_TASK), \register
	mov	elfsplit_task_stack(\register), \register
.endm

/* A routine that is only ever called directly needs no ENDBR. Call depth tracking writes into its padding. */
.macro DIRECT_START name:req
	.balign	16, 0x90
	.fill	ELFSPLIT_FUNCTION_PADDING, 1, 0x90
SYM_START(\name, SYM_L_GLOBAL, SYM_A_NONE)
	ANNOTATE_NOENDBR
.endm

#endif
