/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the wrappers of a module that moves jump to: %r10 has a handle, and %r11 a function's
 * address as it was loaded. These change only those two and the flags.
 *
 * An entry counts itself first, and then reads the distance. The mover marks the distance first,
 * interrupts every CPU, and then adds up the counts. So it sees each entry that got the old one.
 */

#include <linux/linkage.h>
#include <linux/objtool.h>
#include <asm/asm.h>
#include <asm/nospec-branch.h>
#include <asm/percpu.h>
#include <asm/unwind_hints.h>

#include "moving.h"

#define PASSED_SIZE	(ELFSPLIT_PASSED_WORDS * 8)

/* Leaves the far address in %r11, and the handle on the stack. */
.macro COUNT_ENTRY name:req
.Lcount_\name:
	incq	%gs:ELFSPLIT_HANDLE_ENTERS(%r10)
	add	%gs:ELFSPLIT_HANDLE_DISTANCE(%r10), %r11
	jns	.Lretired_\name
	push	%r10
.endm

.macro COUNT_EXIT name:req
	pop	%r10
	incq	%gs:ELFSPLIT_HANDLE_EXITS(%r10)
	RET

.Lretired_\name:
	btc	$ELFSPLIT_RETIRED_BIT, %r11
	incq	%gs:ELFSPLIT_HANDLE_EXITS(%r10)
	mov	%gs:ELFSPLIT_HANDLE_SUCCESSOR(%r10), %r10
	mov	(%r10), %r10
	jmp	.Lcount_\name
.endm

.macro CALL_MOVED back:req, arguments:req
	CALL_NOSPEC r11
SYM_INNER_LABEL(\back, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	.if \arguments
	add	$PASSED_SIZE, %rsp
	.endif
.endm

/* Pushes the arguments above the handle and the return address at \base, which may be moving. */
.macro PASS_ARGUMENTS name:req, base:req, step:req
	.irp word, 0, 1, 2, 3, 4, 5, 6, 7
.Lread_\name\word:
	push	(PASSED_SIZE + 8 - \word * \step)(\base)
.Lpassed_\name\word:
	.endr
.endm

/* There may be fewer words than that, at the very top of an interrupt's stack. */
.macro PASS_MISSING name:req
	.irp word, 0, 1, 2, 3, 4, 5, 6, 7
.Lmissing_\name\word:
	push	$0
	jmp	.Lpassed_\name\word
	_ASM_EXTABLE(.Lread_\name\word, .Lmissing_\name\word)
	.endr
.endm

/* Calls a C function with one argument, whose result goes to %r10, and keeps all else. */
.macro CALL_KEEPING function:req
	.irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r11
	push	%\register
	.endr
	mov	%r11, %rdi
	call	\function
	mov	%rax, %r10
	.irp register, r11, r9, r8, rdi, rsi, rdx, rcx, rax
	pop	%\register
	.endr
.endm

.macro ENTER name:req, back:req, arguments:req
SYM_FUNC_START(\name)
	COUNT_ENTRY \name
.Lcounted_\name:
	.if \arguments
	PASS_ARGUMENTS \name, %rsp, 0
	.endif
	CALL_MOVED \back, \arguments
	COUNT_EXIT \name
	.if \arguments
	PASS_MISSING \name
	.endif
SYM_FUNC_END(\name)
STACK_FRAME_NON_STANDARD \name
.endm

/* An exchange takes or gives a stack whole, whatever interrupts it and wherever the task goes. */
.macro ENTER_STACK name:req, back:req, arguments:req, plain:req
SYM_FUNC_START(\name)
	COUNT_ENTRY \name
	xor	%r10d, %r10d
	xchg	%r10, PER_CPU_VAR(elfsplit_stack_slots)
	test	%r10, %r10
	jz	.Lsearch_\name
.Lfound_\name:
	mov	%rsp, (%r10)
	xchg	%r10, %rsp
	.if \arguments
	PASS_ARGUMENTS \name, %r10, 8
	.endif
	CALL_MOVED \back, \arguments
	mov	%rsp, %r11
	pop	%rsp
	xchg	%r11, PER_CPU_VAR(elfsplit_stack_slots)
	test	%r11, %r11
	jnz	.Lspill_\name
.Lgiven_\name:
	COUNT_EXIT \name

.Lsearch_\name:
	.irp slot, 1, 2, 3
	xchg	%r10, PER_CPU_VAR(elfsplit_stack_slots + \slot * 8)
	test	%r10, %r10
	jnz	.Lfound_\name
	.endr
	CALL_KEEPING elfsplit_take_stack
	test	%r10, %r10
	jnz	.Lfound_\name
	jmp	.Lcounted_\plain

.Lspill_\name:
	.irp slot, 1, 2, 3
	xchg	%r11, PER_CPU_VAR(elfsplit_stack_slots + \slot * 8)
	test	%r11, %r11
	jz	.Lgiven_\name
	.endr
	CALL_KEEPING elfsplit_give_stack
	jmp	.Lgiven_\name
	.if \arguments
	PASS_MISSING \name
	.endif
SYM_FUNC_END(\name)
STACK_FRAME_NON_STANDARD \name
.endm

	.text

	ENTER __elfsplit_enter, elfsplit_back, 0
	ENTER __elfsplit_enter_args, elfsplit_back_args, 1
	ENTER_STACK __elfsplit_enter_stack, elfsplit_back_stack, 0, __elfsplit_enter
	ENTER_STACK __elfsplit_enter_stack_args, elfsplit_back_stack_args, 1, __elfsplit_enter_args

/* Runs before check_stack_object(). On a fresh stack it asks about an object that is on none. */
SYM_FUNC_START(elfsplit_usercopy_trampoline)
	cmp	elfsplit_arena(%rip), %rsp
	jb	1f
	xor	%edi, %edi
	xor	%esi, %esi
1:	RET
SYM_FUNC_END(elfsplit_usercopy_trampoline)
