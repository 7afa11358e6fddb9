/* SPDX-License-Identifier: GPL-2.0 */
/* The checks of a store at %r11. They keep every other register. */

#include "isolate_asm.h"

#define OFFSET_MASK	((1 << PAGE_SHIFT) - 1)
#define LINE_SHIFT	6

	.text

/* Has on the stack: its return address, the description of the store, and the check's own. */
SYM_FUNC_START_LOCAL(elfsplit_check_slowly)
	/* In the order of their numbers, with a stand-in for %rsp. */
	.irp register, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rax, rbx, rdx, rcx, rax
	push	%\register
	.endr
	mov	%rsp, %rdi
	mov	(17 * 8)(%rsp), %esi
	mov	(18 * 8)(%rsp), %rdx
	lea	(19 * 8)(%rsp), %rcx
	call	elfsplit_check_store
	.irp register, rax, rcx, rdx, rbx, rax, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
	pop	%\register
	.endr
	RET
SYM_FUNC_END(elfsplit_check_slowly)

/*
 * Lets a store pass at once if it is aligned, and lies in bytes that the principal or the shared one
 * holds, or in the frames of the running entry. isolate_stores.c has the whole rule.
 */
.macro WRITE size:req
DIRECT_START __elfsplit_write_\size
	push	%rax
	imul	$ELFSPLIT_PAGE_FACTOR, %r11d, %eax
	shr	$(32 - ELFSPLIT_PAGE_BITS), %eax
	mov	elfsplit_pages(, %rax, 8), %rax
	xor	PER_CPU_VAR(elfsplit_tag), %r11
.Lkey\size:
	/* In the principal's own record of the page, this leaves the offset. */
	xor	ELFSPLIT_RIGHTS_KEY(%rax), %r11
	test	$(~OFFSET_MASK | (\size - 1)), %r11
	jnz	.Lother_key\size
	ror	$LINE_SHIFT, %r11
	bt	%r11d, ELFSPLIT_RIGHTS_LINES(%rax)
	jnc	.Lown_word\size
	pop	%rax
	RET

.Lown_word\size:
	/* The number of the word, below the offset in that. */
	rol	$(LINE_SHIFT - 3), %r11
	.if \size == 8
	cmpb	$-1, ELFSPLIT_RIGHTS_BYTES(%rax, %r11)
	.else
	/* Nothing carries, for no record crosses a page. */
	add	%r11w, %ax
	cmpb	$-1, ELFSPLIT_RIGHTS_BYTES(%rax)
	.endif
	jne	1f
	pop	%rax
	RET
1:	.if \size < 8
	sub	%r11w, %ax
	.endif
	rol	$3, %r11
	xor	ELFSPLIT_RIGHTS_KEY(%rax), %r11
	jmp	.Lcommon\size

.Lother_key\size:
	xor	ELFSPLIT_RIGHTS_KEY(%rax), %r11
	cmpb	$0, ELFSPLIT_RIGHTS_IS_COMMON(%rax)
	jne	.Lcommon\size
	mov	ELFSPLIT_RIGHTS_NEXT(%rax), %rax
	jmp	.Lkey\size

.Lcommon\size:
	xor	PER_CPU_VAR(elfsplit_tag), %r11
	push	%rcx
	cmp	$elfsplit_no_rights, %rax
	je	.Lframes\size
.Lrecord\size:
	mov	%r11, %rcx
	xor	ELFSPLIT_RIGHTS_PAGE(%rax), %rcx
	test	$(~OFFSET_MASK | (\size - 1)), %rcx
	jnz	.Lnext\size
	shr	$LINE_SHIFT, %ecx
	bt	%ecx, ELFSPLIT_RIGHTS_LINES(%rax)
	jnc	.Lbytes\size
.Lheld\size:
	mov	PER_CPU_VAR(elfsplit_principal), %rcx
	cmp	ELFSPLIT_RIGHTS_PRINCIPAL(%rax), %rcx
	je	.Lallowed\size
	shr	$ELFSPLIT_INSTANCE_BITS, %rcx
	shl	$ELFSPLIT_INSTANCE_BITS, %rcx
	cmp	ELFSPLIT_RIGHTS_PRINCIPAL(%rax), %rcx
	jne	.Lnext\size
.Lallowed\size:
	pop	%rcx
	pop	%rax
	RET

.Lbytes\size:
	/* The line's word, turned so that the store's own bits are the lowest. */
	push	%rdx
	mov	ELFSPLIT_RIGHTS_BYTES(%rax, %rcx, 8), %rdx
	mov	%r11d, %ecx
	not	%rdx
	shr	%cl, %rdx
	test	$((1 << \size) - 1), %dl
	pop	%rdx
	jz	.Lheld\size
.Lnext\size:
	mov	ELFSPLIT_RIGHTS_NEXT(%rax), %rax
	cmp	$elfsplit_no_rights, %rax
	jne	.Lrecord\size

.Lframes\size:
	.if \size > 1
	test	$(\size - 1), %r11b
	jnz	.Lslowly\size
	.endif
	/* Two registers and a return address lie below the module's frames. */
	lea	24(%rsp), %rcx
	cmp	%rcx, %r11
	jb	.Lslowly\size
	THREAD	%rax
	mov	ELFSPLIT_THREAD_ENTRY(%rax), %rcx
	add	$ELFSPLIT_CALL_REGISTERS, %rcx
	cmp	%rcx, %r11
	jae	.Lslowly\size
	sub	%rsp, %rcx
	cmp	$THREAD_SIZE, %rcx
	jae	.Lslowly\size
	mov	ELFSPLIT_THREAD_DEPTH(%rax), %rcx
	cmp	$ELFSPLIT_SHADOW_FRAMES, %rcx
	ja	.Lslowly\size
	/* All return addresses of the task count. One on another stack can only send this the slow way. */
	push	%r11
	and	$-8, %r11d
.Lframe\size:
	cmp	%r11d, (ELFSPLIT_THREAD_FRAMES - 4)(%rax, %rcx, 8)
	je	1f
	dec	%ecx
	jg	.Lframe\size
	pop	%r11
	pop	%rcx
	pop	%rax
	RET

1:	pop	%r11
.Lslowly\size:
	pop	%rcx
	pop	%rax
	push	$\size
	call	elfsplit_check_slowly
	add	$8, %rsp
	RET
SYM_FUNC_END(__elfsplit_write_\size)
.endm

	.irp size, 1, 2, 4, 8
	WRITE \size
	.endr

SYM_FUNC_START(__elfsplit_write_any)
	push	8(%rsp)
	call	elfsplit_check_slowly
	add	$8, %rsp
	RET
SYM_FUNC_END(__elfsplit_write_any)
