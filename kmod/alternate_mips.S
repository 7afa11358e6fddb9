/* SPDX-License-Identifier: GPL-2.0 */
/* Only in a split kernel on MIPS32: what alternate.S has for x86-64. */

#include <asm/asm.h>
#include <asm/regdef.h>

	.set	noreorder
	.set	noat
	.text

/* A gate for the function in $a2. */
LEAF(__elfsplit_enter_pointer)
	move	AT, ra
	addiu	sp, -8
	jal	__elfsplit_gate
	 sw	t9, 0(sp)
	jr	a2
	 move	ra, AT
	move	ra, AT
	addiu	sp, -8
	sw	t9, 0(sp)
	j	__elfsplit_call
	 move	AT, a2
END(__elfsplit_enter_pointer)

/* Has no hardened copy, so a violation below it returns here, with 0. */
NESTED(__elfsplit_run, 24, ra)
	addiu	sp, -24
	sw	ra, 20(sp)
	jal	__elfsplit_enter_pointer
	 nop
	lw	ra, 20(sp)
	jr	ra
	 addiu	sp, 24
END(__elfsplit_run)
