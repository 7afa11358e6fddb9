/* SPDX-License-Identifier: GPL-2.0 */
/* Between the registers of a call and the messages of the channel. */

#include <linux/linkage.h>
#include <asm/nospec-branch.h>

#include "carving.h"

#define WORDS_SIZE (8 * ELFSPLIT_CARVED_WORDS)

	.text

/* Makes a struct elfsplit_upcall_frame. Keeps every register that is not a result. */
SYM_FUNC_START(__elfsplit_upcall)
	.irp register, r11, r10, rax, r9, r8, rcx, rdx, rsi, rdi
	push	%\register
	.endr
	mov	%rsp, %rdi
	call	elfsplit_upcall
	.irp register, rdi, rsi, rdx, rcx, r8, r9, rax, r10, r11
	pop	%\register
	.endr
	RET
SYM_FUNC_END(__elfsplit_upcall)

/* Calls %rdi with the registers at %rsi and any words at %rdx, and puts back those that may be results. */
SYM_FUNC_START(elfsplit_invoke)
	/* __put_user_N() does not keep it. */
	push	%rbx
	push	%rsi
	sub	$WORDS_SIZE, %rsp
	mov	%rdi, %r11
	mov	%rsi, %rax
	test	%rdx, %rdx
	jz	1f
	mov	%rdx, %rsi
	mov	%rsp, %rdi
	mov	$ELFSPLIT_CARVED_WORDS, %ecx
	rep movsq
1:	.set	place, 0
	.irp register, rdi, rsi, rdx, rcx, r8, r9, rax
	mov	place(%rax), %\register
	.set	place, place + 8
	.endr
	CALL_NOSPEC r11
	add	$WORDS_SIZE, %rsp
	pop	%rsi
	mov	%rdx, (2 * 8)(%rsi)
	mov	%rcx, (3 * 8)(%rsi)
	mov	%rax, (6 * 8)(%rsi)
	pop	%rbx
	RET
SYM_FUNC_END(elfsplit_invoke)
