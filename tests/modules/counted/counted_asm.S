/* SPDX-License-Identifier: GPL-2.0 */
/* Calls in forms that gcc does not make for the kernel. */

#include <linux/linkage.h>
#include <asm/nospec-branch.h>

	.text

/* Goes on in on_odd() for an odd argument, by a conditional tail call. */
SYM_FUNC_START(if_odd)
	mov	%rdi, %rax
	test	$1, %dil
	jnz	on_odd
	RET
SYM_FUNC_END(if_odd)

/* Returns the carry flag that it was called with. */
SYM_FUNC_START_LOCAL(carry)
	adc	$0, %r11
	RET
SYM_FUNC_END(carry)

/* Calls through memory, with the flags and %r11 live, and returns 8. */
SYM_FUNC_START(through_memory)
	push	$carry
	mov	$7, %r11
	stc
	ANNOTATE_RETPOLINE_SAFE
	call	*(%rsp)
	pop	%rax
	mov	%r11, %rax
	RET
SYM_FUNC_END(through_memory)
