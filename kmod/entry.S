/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What rewritten code calls. It calls from any instruction, so these keep every register, and
 * change only the status flags.
 */

#include <linux/linkage.h>
#include <asm/alternative.h>
#include <asm/asm.h>
#include <asm/nospec-branch.h>
#include <asm/page_types.h>
#include <asm/percpu.h>
#include <asm/unwind_hints.h>

#include "elfsplit.h"

/* The top bit of the per-CPU word is the need to reschedule. */
#define PREEMPT_COUNT_MASK	0x7fffffff
#define SCRATCH_SIZE		(9 * 8)
#define CALLEE_SAVED_SIZE	(6 * 8)

.macro PUSH_SCRATCH
	.irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
	push	%\register
	.endr
.endm

.macro POP_SCRATCH
	.irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
	pop	%\register
	.endr
.endm

#define CHECKPOINT(word)	%gs:(8 * (word))(%rax)

/*
 * What elfsplit_gate_atomic() does for a bound task under a spinlock, in half the instructions. That is
 * nearly every atomic entry of a file system. Returns, or goes on at 3 for any other case.
 */
.macro NOTE_ENTRY_OF_TASK pushed:req
	.set	.Lcallers_sp, 3 * 8 + 8 + \pushed + 8
	ALTERNATIVE "", "jmp 3f", X86_FEATURE_XENPV
	testl	$ELFSPLIT_INTERRUPT_MASK, PER_CPU_VAR(ELFSPLIT_PREEMPT_COUNT)
	jnz	3f
	testb	$ELFSPLIT_TASK_CONTEXTS, PER_CPU_VAR(__elfsplit_context)
	jz	3f
	cmpq	$0, elfsplit_arena(%rip)
	jne	3f
	cmpb	$ELFSPLIT_MAX_CHECKPOINTS, PER_CPU_VAR(elfsplit_checkpoint_counts)
	je	3f
	push	%rax
	push	%rcx
	push	%rdx
	movzbl	PER_CPU_VAR(elfsplit_checkpoint_counts), %ecx
	imul	$(8 * ELFSPLIT_CHECKPOINT_WORDS), %ecx, %eax
	add	elfsplit_checkpoints(%rip), %rax
	jrcxz	5f
	/* Those that are not above this one on the same stack have returned. */
4:	lea	(.Lcallers_sp + THREAD_SIZE)(%rsp), %rdx
	sub	CHECKPOINT(6 - ELFSPLIT_CHECKPOINT_WORDS), %rdx
	cmp	$THREAD_SIZE, %rdx
	jb	5f
	sub	$(8 * ELFSPLIT_CHECKPOINT_WORDS), %rax
	dec	%ecx
	jnz	4b
5:	inc	%ecx
	mov	%cl, PER_CPU_VAR(elfsplit_checkpoint_counts)
	.set	.Lword, 0
	.irp register, rbx, rbp, r12, r13, r14, r15
	mov	%\register, CHECKPOINT(.Lword)
	.set	.Lword, .Lword + 1
	.endr
	lea	.Lcallers_sp(%rsp), %rdx
	mov	%rdx, CHECKPOINT(6)
	mov	-8(%rdx), %rdx
	mov	%rdx, CHECKPOINT(7)
	pushf
	popq	CHECKPOINT(9)
	mov	PER_CPU_VAR(ELFSPLIT_PREEMPT_COUNT), %ecx
	and	$PREEMPT_COUNT_MASK, %ecx
	mov	%rcx, CHECKPOINT(10)
#ifdef CONFIG_PREEMPT_RCU
	mov	PER_CPU_VAR(ELFSPLIT_CURRENT_TASK), %rdx
	add	elfsplit_rcu_depth_offset(%rip), %rdx
	mov	(%rdx), %edx
	mov	%edx, %gs:(8 * 10 + 4)(%rax)
#endif
	incq	PER_CPU_VAR(elfsplit_entries)
	pop	%rdx
	pop	%rcx
	pop	%rax
	RET
.endm

	.text

/*
 * Clears ZF if the hardened copy is to run. __elfsplit_context is known not to be zero, and a
 * task that can be preempted is in no interrupt and no poll: only its own binding can have set it.
 *
 * pushed: the bytes between our return address and that of the gate's function.
 */
.macro GATE pushed:req
	testl	$PREEMPT_COUNT_MASK, PER_CPU_VAR(ELFSPLIT_PREEMPT_COUNT)
	jnz	1f
	/* No entry that is still open can have been atomic. */
	movb	$0, PER_CPU_VAR(elfsplit_checkpoint_counts)
	incq	PER_CPU_VAR(elfsplit_entries)
	RET

1:	NOTE_ENTRY_OF_TASK \pushed
3:	PUSH_SCRATCH
	.irp register, r15, r14, r13, r12, rbp, rbx
	push	%\register
	.endr
	mov	%rsp, %rdi
	lea	(CALLEE_SAVED_SIZE + SCRATCH_SIZE + 8 + \pushed + 8)(%rsp), %rsi
	mov	(CALLEE_SAVED_SIZE + SCRATCH_SIZE)(%rsp), %rdx
	call	elfsplit_gate_atomic
	test	%al, %al
	.irp register, rbx, rbp, r12, r13, r14, r15
	pop	%\register
	.endr
	POP_SCRATCH
	RET
.endm

SYM_FUNC_START(__elfsplit_gate)
	GATE pushed=0
SYM_FUNC_END(__elfsplit_gate)

/* For a gate that has pushed the flags, and has not looked at the context. */
SYM_FUNC_START(__elfsplit_gate_pushed)
	cmpb	$0, PER_CPU_VAR(__elfsplit_context)
	jne	2f
	RET
2:	GATE pushed=8
SYM_FUNC_END(__elfsplit_gate_pushed)

/* Has a target on the stack, and above it the return address into hardened code. */
SYM_FUNC_START_LOCAL(elfsplit_check_pushed)
	PUSH_SCRATCH
	mov	(SCRATCH_SIZE + 8)(%rsp), %rdi
	mov	(SCRATCH_SIZE + 16)(%rsp), %rsi
	call	elfsplit_check_target
	POP_SCRATCH
	RET
SYM_FUNC_END(elfsplit_check_pushed)

/* Returns only if hardened code may branch to the address in \target. */
.macro CHECK target:req, set=rax
SYM_FUNC_START(__elfsplit_check_\target)
	push	%\set
	mov	%\target, %\set
	and	$ELFSPLIT_TARGET_MASK, %\set
	cmp	%\target, elfsplit_good_targets(%\set)
	jne	2f
1:	pop	%\set
	RET

2:	cmp	%\target, elfsplit_good_targets+8(%\set)
	je	1b
	pop	%\set
	push	%\target
	call	elfsplit_check_pushed
	pop	%\target
	RET
SYM_FUNC_END(__elfsplit_check_\target)
.endm

	CHECK rax, set=rcx
	.irp register, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
	CHECK \register
	.endr

/* Called where a probe of the stack has faulted. Does not return. */
SYM_FUNC_START(__elfsplit_stack_exhausted)
	mov	(%rsp), %rdi
	call	elfsplit_stack_violation
	ud2
SYM_FUNC_END(__elfsplit_stack_exhausted)

/* Returns only if as many bytes as the word on the stack says are free, and the margin too. */
SYM_FUNC_START(__elfsplit_stack_check)
	push	%rax
	push	%rcx
	mov	24(%rsp), %rax
	mov	%rsp, %rcx
	add	$ELFSPLIT_STACK_MARGIN, %rax
	jc	.Lexhausted

	/* A page at a time, so as not to step over the guard page. */
.Lnext_page:
	cmp	$PAGE_SIZE, %rax
	jbe	.Llast_page
	sub	$PAGE_SIZE, %rax
	sub	$PAGE_SIZE, %rcx
1:	test	%eax, (%rcx)
	jmp	.Lnext_page

.Llast_page:
	sub	%rax, %rcx
2:	test	%eax, (%rcx)
	pop	%rcx
	pop	%rax
	RET

.Lexhausted:
	mov	16(%rsp), %rdi
	call	elfsplit_stack_violation
	ud2

	_ASM_EXTABLE(1b, .Lexhausted)
	_ASM_EXTABLE(2b, .Lexhausted)
SYM_FUNC_END(__elfsplit_stack_check)

/* Zeroes as many bytes as the word on the stack says, from just above it. Keeps the flags too. */
SYM_FUNC_START(__elfsplit_stack_clear)
	pushf
	push	%rax
	push	%rcx
	push	%rdi
	mov	40(%rsp), %rcx
	lea	48(%rsp), %rdi
	xor	%eax, %eax
	rep stosb
	pop	%rdi
	pop	%rcx
	pop	%rax
	popf
	RET
SYM_FUNC_END(__elfsplit_stack_clear)

/* Counts a call for the probe whose address is on the stack. Keeps the flags too. */
SYM_FUNC_START(__elfsplit_probe)
	pushf
	cmpq	$0, elfsplit_recording(%rip)
	je	1f
	/* The last seven make a struct elfsplit_arguments. */
	.irp register, r11, r10, rax, r9, r8, rcx, rdx, rsi, rdi
	push	%\register
	.endr
	mov	%rsp, %rdi
	lea	(SCRATCH_SIZE + 16)(%rsp), %rsi
	call	elfsplit_count
	.irp register, rdi, rsi, rdx, rcx, r8, r9, rax, r10, r11
	pop	%\register
	.endr
1:	popf
	RET
SYM_FUNC_END(__elfsplit_probe)

/* Call depth tracking writes into the padding before whatever is called. */
.macro CALLED_CODE_START name:req
	.balign	16, 0x90
	.fill	ELFSPLIT_FUNCTION_PADDING, 1, 0x90
SYM_CODE_START(\name)
	ELFSPLIT_HINT_UNDEFINED
.endm

/* Leaves the hardened frames behind, as if their caller had called elfsplit_fail_entry(). */
CALLED_CODE_START elfsplit_rewind_to_entry
	mov	0(%rcx), %rbx
	mov	8(%rcx), %rbp
	mov	16(%rcx), %r12
	mov	24(%rcx), %r13
	mov	32(%rcx), %r14
	mov	40(%rcx), %r15
	lea	-8(%r8), %rsp
	UNWIND_HINT_FUNC
	jmp	elfsplit_fail_entry
SYM_CODE_END(elfsplit_rewind_to_entry)

CALLED_CODE_START elfsplit_rewind_to_end
	mov	%rcx, %rsp
	call	elfsplit_end_task
	ud2
SYM_CODE_END(elfsplit_rewind_to_end)
