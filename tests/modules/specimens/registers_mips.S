/* SPDX-License-Identifier: GPL-2.0 */
/* Branches through pointers with a known value in every register that C code may change. */

#include <linux/init.h>
#include <asm/asm.h>
#include <asm/regdef.h>

#define SCRATCH	2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 24, 25
#define HI	1001
#define LO	1002

	.set	noreorder

/* Calls the function in a0, and leaves a1 in s1. */
.macro CALL_FILLED
	addiu	sp, -32
	sw	ra, 28(sp)
	sw	s1, 24(sp)
	sw	s0, 20(sp)
	move	s0, a0
	move	s1, a1
	li	v0, HI
	mthi	v0
	li	v0, LO
	mtlo	v0
	.irp number, SCRATCH
	li	$\number, 100 + \number
	.endr
	jalr	s0
	 nop
	lw	ra, 28(sp)
	lw	s1, 24(sp)
	lw	s0, 20(sp)
	jr	ra
	 addiu	sp, 32
.endm

/* Returns 0 if each still has its value. */
.macro FIND_CHANGES
	.irp number, SCRATCH
	xori	$\number, 100 + \number
	or	v0, $\number
	.endr
	mfhi	v1
	xori	v1, HI
	or	v0, v1
	mflo	v1
	xori	v1, LO
	jr	ra
	 or	v0, v1
.endm

	.text

NESTED(call_filled, 32, ra)
	CALL_FILLED
END(call_filled)

LEAF(jump_to_second)
	jr	s1
	 nop
END(jump_to_second)

LEAF(find_changes)
	FIND_CHANGES
END(find_changes)

/* Init code is never split. */
	__INIT

NESTED(call_filled_unsplit, 32, ra)
	CALL_FILLED
END(call_filled_unsplit)

LEAF(find_changes_unsplit)
	FIND_CHANGES
END(find_changes_unsplit)
