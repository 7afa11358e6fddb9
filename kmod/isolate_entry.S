/* SPDX-License-Identifier: GPL-2.0 */
/* What isolated code calls at its calls and returns. docs/isolate-format.md says what each keeps. */

#include "isolate_asm.h"

#define REGISTER(number)	(ELFSPLIT_CALL_REGISTERS + 8 * (number))
#define KEPT(number)		(ELFSPLIT_CALL_KEPT + 8 * (number))
#define FRAME(index)		ELFSPLIT_THREAD_FRAMES(%rax, index, 8)

	.text

/* Has the place in the module in %rax, and keeps all but that and %rcx. */
SYM_FUNC_START_LOCAL(elfsplit_report_return)
	.irp register, rdx, rsi, rdi, r8, r9, r10, r11
	push	%\register
	.endr
	mov	%rax, %rdi
	call	elfsplit_bad_return
	.irp register, r11, r10, r9, r8, rdi, rsi, rdx
	pop	%\register
	.endr
	RET
SYM_FUNC_END(elfsplit_report_return)

/* An interrupt may use all frames above the depth, so that rises first and falls last. */
.macro SHADOW name:req, pushes:req, flags:req
DIRECT_START \name
	.if \flags
	pushf
	.endif
	push	%rax
	push	%rcx
	THREAD	%rax
	mov	ELFSPLIT_THREAD_DEPTH(%rax), %rcx
	.if \pushes
	incq	ELFSPLIT_THREAD_DEPTH(%rax)
	cmp	$ELFSPLIT_SHADOW_FRAMES, %rcx
	jae	2f
	lea	FRAME(%rcx), %rax
	lea	(24 + 8 * \flags)(%rsp), %rcx
	mov	%ecx, 4(%rax)
	mov	(%rcx), %ecx
	mov	%ecx, (%rax)
1:
	.else
	/* Only audit mode gets beyond the last frame. */
	cmp	$ELFSPLIT_SHADOW_FRAMES, %rcx
	ja	1f
	movslq	(ELFSPLIT_THREAD_FRAMES - 8)(%rax, %rcx, 8), %rcx
	cmp	%rcx, (24 + 8 * \flags)(%rsp)
	jne	2f
1:	decq	ELFSPLIT_THREAD_DEPTH(%rax)
	.endif
	pop	%rcx
	pop	%rax
	.if \flags
	popf
	.endif
	RET

2:	mov	(16 + 8 * \flags)(%rsp), %rax
	call	elfsplit_report_return
	THREAD	%rax
	jmp	1b
SYM_FUNC_END(\name)
.endm

	SHADOW	__elfsplit_shadow_push, pushes=1, flags=0
	SHADOW	__elfsplit_shadow_push_flags, pushes=1, flags=1
	SHADOW	__elfsplit_shadow_pop, pushes=0, flags=0
	SHADOW	__elfsplit_shadow_pop_flags, pushes=0, flags=1

/* Makes a struct elfsplit_call of so many bytes, with so many more up to the return address. */
.macro BEGIN_CALL size:req, above:req
	sub	$\size, %rsp
	mov	%rdi, REGISTER(0)(%rsp)
	mov	%rsi, REGISTER(1)(%rsp)
	mov	%rdx, REGISTER(2)(%rsp)
	mov	%rcx, REGISTER(3)(%rsp)
	mov	%r8, REGISTER(4)(%rsp)
	mov	%r9, REGISTER(5)(%rsp)
	lea	(\size + \above + 8)(%rsp), %rdi
	mov	%rdi, ELFSPLIT_CALL_STACK(%rsp)
	mov	%rsp, %rdi
.endm

.macro LOAD_ARGUMENTS
	mov	REGISTER(0)(%rsp), %rdi
	mov	REGISTER(1)(%rsp), %rsi
	mov	REGISTER(2)(%rsp), %rdx
	mov	REGISTER(3)(%rsp), %rcx
	mov	REGISTER(4)(%rsp), %r8
	mov	REGISTER(5)(%rsp), %r9
.endm

.macro CALL_TARGET
	LOAD_ARGUMENTS
	mov	ELFSPLIT_CALL_TARGET(%rsp), %r11
	/* No vector register holds an argument. */
	xor	%eax, %eax
	CALL_NOSPEC r11
.endm

.macro END_CALL function:req
	mov	%rax, REGISTER(6)(%rsp)
	mov	%rdx, KEPT(0)(%rsp)
	mov	%rsp, %rdi
	call	\function
	mov	KEPT(0)(%rsp), %rdx
.endm

/* The kernel's registers wait here, where the module cannot write and a failed entry finds them. */
SYM_FUNC_START(__elfsplit_entry)
	.irp register, rbx, rbp, r12, r13, r14, r15
	push	%\register
	.endr
	BEGIN_CALL ELFSPLIT_ENTRY_SIZE, 48
	mov	%r11, ELFSPLIT_CALL_CONTRACT(%rsp)
	call	elfsplit_open
	test	%al, %al
	jz	1f
	CALL_TARGET
SYM_INNER_LABEL(elfsplit_entry_back, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	END_CALL elfsplit_close
1:	mov	REGISTER(6)(%rsp), %rax
	add	$ELFSPLIT_ENTRY_SIZE, %rsp
	.irp register, r15, r14, r13, r12, rbp, rbx
	pop	%\register
	.endr
	RET
SYM_FUNC_END(__elfsplit_entry)

/* Has on the stack: its return address, the contract, and the return address into the module. */
SYM_FUNC_START(__elfsplit_before)
	BEGIN_CALL ELFSPLIT_CALL_SIZE, 16
	mov	%rax, KEPT(0)(%rsp)
	mov	%r10, KEPT(1)(%rsp)
	mov	%r11, KEPT(2)(%rsp)
	mov	(ELFSPLIT_CALL_SIZE + 8)(%rsp), %rax
	mov	%rax, ELFSPLIT_CALL_CONTRACT(%rsp)
	call	elfsplit_before
	LOAD_ARGUMENTS
	mov	KEPT(0)(%rsp), %rax
	mov	KEPT(1)(%rsp), %r10
	mov	KEPT(2)(%rsp), %r11
	add	$ELFSPLIT_CALL_SIZE, %rsp
	RET
SYM_FUNC_END(__elfsplit_before)

.macro AROUND
	mov	%rsp, %rdi
	call	elfsplit_begin_around
	CALL_TARGET
	END_CALL elfsplit_end_around
	mov	REGISTER(6)(%rsp), %rax
	add	$ELFSPLIT_CALL_SIZE, %rsp
	RET
.endm

SYM_FUNC_START(__elfsplit_around)
	BEGIN_CALL ELFSPLIT_CALL_SIZE, 0
	mov	%r11, ELFSPLIT_CALL_CONTRACT(%rsp)
	mov	(%r11), %r11
	add	$ELFSPLIT_STUB_TAIL, %r11
	mov	%r11, ELFSPLIT_CALL_TARGET(%rsp)
	AROUND
SYM_FUNC_END(__elfsplit_around)

SYM_FUNC_START(__elfsplit_indirect)
	BEGIN_CALL ELFSPLIT_CALL_SIZE, 0
	mov	%r11, ELFSPLIT_CALL_TARGET(%rsp)
	mov	%rax, KEPT(0)(%rsp)
	mov	%r10, KEPT(1)(%rsp)
	call	elfsplit_resolve
	test	%al, %al
	jnz	1f
	LOAD_ARGUMENTS
	mov	KEPT(0)(%rsp), %rax
	mov	KEPT(1)(%rsp), %r10
	mov	ELFSPLIT_CALL_TARGET(%rsp), %r11
	add	$ELFSPLIT_CALL_SIZE, %rsp
	JMP_NOSPEC r11

1:	AROUND
SYM_FUNC_END(__elfsplit_indirect)

/* The end of a compiled stub, which spares the rewriter the kernel's several kinds of return. */
DIRECT_START __elfsplit_return
	RET
SYM_FUNC_END(__elfsplit_return)
