/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a kernel with writer sets calls where it loads or stores a function pointer. These change
 * the status flags, and no register but the one that has the word's address.
 */

#include <linux/linkage.h>
#include <asm/page_types.h>

#include "writers.h"

	.text

/* Has on the stack a word's address, which it replaces with the value, and above it the check's return address. */
SYM_FUNC_START_LOCAL(elfsplit_load_slowly)
	.irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
	push	%\register
	.endr
	mov	(10 * 8)(%rsp), %rdi
	mov	(11 * 8)(%rsp), %rsi
	call	elfsplit_check_word
	mov	%rax, (10 * 8)(%rsp)
	.irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
	pop	%\register
	.endr
	RET
SYM_FUNC_END(elfsplit_load_slowly)

/* Loads the word at once if its page's chain of capabilities is empty. */
.macro LOAD word:req, chain=rax
SYM_FUNC_START(__elfsplit_load_\word)
	push	%\chain
	mov	%\word, %\chain
	shr	$(PAGE_SHIFT - 3), %\chain
	and	$((ELFSPLIT_PAGE_BUCKETS - 1) << 3), %\chain
	mov	elfsplit_pages(%\chain), %\chain
	/* NULL until the first isolated module loads. */
	test	%\chain, %\chain
	jz	1f
	/* The page of the record that ends a chain has only the top bit. */
	mov	ELFSPLIT_RIGHTS_PAGE(%\chain), %\chain
	add	%\chain, %\chain
	jnz	2f
1:	pop	%\chain
	mov	(%\word), %\word
	RET

2:	pop	%\chain
	push	%\word
	call	elfsplit_load_slowly
	pop	%\word
	RET
SYM_FUNC_END(__elfsplit_load_\word)
.endm

	LOAD rax, chain=rcx
	.irp register, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
	LOAD \register
	.endr

/* The kernel is about to store in the word at %rax the value that lies above the saved %rax. */
SYM_FUNC_START(__elfsplit_note)
	push	%rcx
	mov	24(%rsp), %rcx
	shl	$32, %rcx
	xor	%rcx, %rax
	movabs	$ELFSPLIT_NOTE_FACTOR, %rcx
	imul	%rcx, %rax
	shr	$(64 - ELFSPLIT_NOTE_BITS), %rax
	/* Most are there already, and their cache lines can stay shared. */
	bt	%rax, elfsplit_notes(%rip)
	jc	1f
	lock bts %rax, elfsplit_notes(%rip)
1:	pop	%rcx
	RET
SYM_FUNC_END(__elfsplit_note)
