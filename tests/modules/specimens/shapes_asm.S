/* SPDX-License-Identifier: GPL-2.0 */
/* Assembly that breaks the habits of compilers. Each shape_* takes a number and returns one. */

#include <linux/linkage.h>
#include <linux/objtool.h>
#include <asm/nospec-branch.h>
#include <asm/segment.h>
#include <asm/unwind_hints.h>

.macro BARE_START name:req
	.balign 16
	.type \name, @function
\name:
	ENDBR
.endm

.macro BARE_END name:req
	.size \name, . - \name
.endm

	.text

/* Takes the carry flag as an argument, and returns a result in it. */
SYM_FUNC_START_LOCAL(add_carry)
	adc	$0, %rax
	stc
	RET
SYM_FUNC_END(add_carry)

/* Passes flags and a live %r11 through a pointer, a pointer check and a gate. */
SYM_FUNC_START(shape_flags)
	mov	%rdi, %rax
	mov	$100, %r11
	lea	add_carry(%rip), %rcx
	stc
	CALL_NOSPEC rcx
	adc	%r11, %rax
	RET
SYM_FUNC_END(shape_flags)

/* Takes stack while the flags are live, in a size that is no multiple of 8. */
SYM_FUNC_START(shape_odd_frame)
	xor	%eax, %eax
	cmp	$5, %rdi
	jmp	1f
1:	lea	-21(%rsp), %rsp
	seta	%al
	lea	21(%rsp), %rsp
	RET
SYM_FUNC_END(shape_odd_frame)

/* A frame of more than a page, with every register that clearing borrows live across it. */
SYM_FUNC_START(shape_two_pages)
	mov	$1000, %eax
	mov	$200, %ecx
	sub	$5000, %rsp
	add	%rcx, %rax
	add	%rdi, %rax
	add	$5000, %rsp
	RET
SYM_FUNC_END(shape_two_pages)

/* Takes stack as clang's alloca does, and returns whether all of it is zero. */
SYM_FUNC_START(shape_moved_stack)
	push	%rbp
	mov	%rsp, %rbp
	lea	(, %rdi, 8), %rcx
	mov	%rbp, %rdx
	sub	%rcx, %rdx
	mov	%rdx, %rsp
	xor	%eax, %eax
1:	or	-8(%rsp, %rdi, 8), %rax
	dec	%rdi
	jnz	1b
	leave
	RET
SYM_FUNC_END(shape_moved_stack)

SYM_FUNC_START(shape_through_memory)
	lea	pointers(%rip), %r9
	ANNOTATE_RETPOLINE_SAFE
	call	*8(%r9)
	mov	%rax, %rdi
	ANNOTATE_RETPOLINE_SAFE
	jmp	*pointers + 8(%rip)
	int3
SYM_FUNC_END(shape_through_memory)

/* Returns an address in the case that it reaches. */
SYM_FUNC_START(shape_jump_table)
	and	$1, %edi
	mov	cases(, %rdi, 8), %rax
	JMP_NOSPEC rax
.Leven:
	UNWIND_HINT_FUNC
	ENDBR
	xor	%eax, %eax
	RET
.Lodd:
	UNWIND_HINT_FUNC
	ENDBR
	lea	0(%rip), %rax
	RET
SYM_FUNC_END(shape_jump_table)

/* The checks push the short jump's target out of its reach. */
SYM_FUNC_START(shape_far_jump)
	mov	%rdi, %rax
	test	%rdi, %rdi
	jnz	1f
	.rept 4
	sub	$64, %rsp
	add	$64, %rsp
	.endr
	dec	%rax
1:	inc	%rax
	RET
SYM_FUNC_END(shape_far_jump)

/* The same with a jump that has no long form, so the function must be left alone. */
SYM_FUNC_START(shape_loop)
	mov	%rdi, %rcx
	xor	%eax, %eax
1:	.rept 4
	sub	$64, %rsp
	add	$64, %rsp
	.endr
	add	$2, %rax
	loop	1b
	RET
SYM_FUNC_END(shape_loop)

/* Builds the frame that an interrupt would have, and calls its stub. */
SYM_FUNC_START(call_interrupt_stub)
	push	%rbp
	mov	%rsp, %rbp
	and	$-16, %rsp
	push	$__KERNEL_DS
	push	%rbp
	pushf
	push	$__KERNEL_CS
	CALL_NOSPEC rdi
	leave
	RET
SYM_FUNC_END(call_interrupt_stub)

/* Functions at a fixed distance, as in KVM's emulator. Only the first is ever named. */
BARE_START element_0
	mov	$10, %eax
	RET
BARE_END element_0
BARE_START element_1
	mov	$11, %eax
	RET
BARE_END element_1
BARE_START element_2
	mov	$12, %eax
	RET
BARE_END element_2

SYM_FUNC_START(shape_array)
	and	$2, %edi
	shl	$4, %edi
	lea	element_0(%rdi), %rax
	JMP_NOSPEC rax
SYM_FUNC_END(shape_array)

	.section .rodata
	.balign 8
cases:	.quad	.Leven, .Lodd

	.data
	.balign 8
pointers:
	.quad	0, bystander_double
