/* SPDX-License-Identifier: GPL-2.0 */
/* Only in a split kernel: the ways from a function's address to its hardened copy. */

#include <linux/linkage.h>
#include <asm/nospec-branch.h>

#include "elfsplit.h"

#define ALTERNATE	(ELFSPLIT_FUNCTION_PADDING + 8)
#define LABEL		(ELFSPLIT_FUNCTION_PADDING + 16)

/* Fields of the first descriptor. */
#define HARDENINGS	__start_elfsplit + 12
#define INVERTED_LABEL	__start_elfsplit + 16
#define HARDENING_FPTR	4

.macro UNLESS_IN_TEXT address:req, label:req
	cmp	$_stext + LABEL, \address
	jb	\label
	cmp	$_etext, \address
	jae	\label
.endm

	.text

/* Gives %r11 its alternate address. Any other target stays, and is checked as in a module. */
SYM_FUNC_START(__elfsplit_alternate)
	push	%rax
	UNLESS_IN_TEXT %r11, 1f
	mov	-ALTERNATE(%r11), %rax
	UNLESS_IN_TEXT %rax, 1f
	mov	-LABEL(%rax), %rax
	xor	INVERTED_LABEL(%rip), %rax
	inc	%rax
	jnz	1f
	mov	-ALTERNATE(%r11), %r11
	pop	%rax
	RET

1:	pop	%rax
	testb	$HARDENING_FPTR, HARDENINGS(%rip)
	jnz	__elfsplit_check_r11
	RET
SYM_FUNC_END(__elfsplit_alternate)

/* A gate for the function in %rdx, with preemption off. */
SYM_FUNC_START_LOCAL(__elfsplit_enter_pointer)
	mov	%rdx, %r11
	call	__elfsplit_gate
	jz	1f
	call	__elfsplit_alternate
1:	JMP_NOSPEC r11
SYM_FUNC_END(__elfsplit_enter_pointer)

/* Has no hardened copy, so a violation below it returns here, with 0. */
SYM_FUNC_START(__elfsplit_run)
	call	__elfsplit_enter_pointer
	RET
SYM_FUNC_END(__elfsplit_run)
