/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* A 32-bit program that calls getpgrp through the vDSO's fast entry, and exits with 0 if that worked. */

#define AT_SYSINFO	32
#define SYS_EXIT	1
#define SYS_GETPGRP	65

	.globl	_start
_start:
	/* The auxiliary vector follows the count, the arguments and the environment. */
	pop	%eax
	lea	4(%esp,%eax,4), %esi
1:	lodsl
	test	%eax, %eax
	jnz	1b
2:	lodsl
	mov	%eax, %edx
	lodsl
	cmp	$AT_SYSINFO, %edx
	jne	2b

	mov	%eax, %edi
	mov	$SYS_GETPGRP, %eax
	call	*%edi
	shr	$31, %eax
	mov	%eax, %ebx
	mov	$SYS_EXIT, %eax
	call	*%edi

	.section .note.GNU-stack, "", @progbits
