/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What rewritten code calls on MIPS32. It calls from any instruction, so these keep every register
 * but $at and $ra. Each is entered with 8 bytes on the stack, which it gives back: the old $t9,
 * and a word that is free.
 */

#include <asm/asm.h>
#include <asm/asm-offsets.h>
#include <asm/regdef.h>

#include "elfsplit.h"

#define TASK_BINDINGS	(0xf << ELFSPLIT_FIRST_BINDING)

/* The frame for a call into C: its arguments, $1 to $15, four more, and a struct to pass. */
#define SAVED(number)	(12 + 4 * (number))
#define SAVED_T8	76
#define SAVED_RA	80
#define SAVED_HI	84
#define SAVED_LO	88
#define PASSED		96
#define FRAME		136

	.set	noreorder
	.set	noat

.macro SAVE_SCRATCH
	addiu	sp, -FRAME
	.irp number, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	sw	$\number, SAVED(\number)(sp)
	.endr
	sw	t8, SAVED_T8(sp)
	sw	ra, SAVED_RA(sp)
	mfhi	t8
	sw	t8, SAVED_HI(sp)
	mflo	t8
	sw	t8, SAVED_LO(sp)
.endm

.macro RESTORE_SCRATCH
	lw	t8, SAVED_HI(sp)
	mthi	t8
	lw	t8, SAVED_LO(sp)
	mtlo	t8
	lw	t8, SAVED_T8(sp)
	lw	ra, SAVED_RA(sp)
	.irp number, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	lw	$\number, SAVED(\number)(sp)
	.endr
	addiu	sp, FRAME
.endm

/* Stores or loads $s0 to $s8 in a struct elfsplit_callee_saved. */
.macro CALLEE_SAVED operation:req, offset:req, base:req
	.irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8
	\operation $s\number, (\offset + 4 * \number)(\base)
	.endr
.endm
#define CALLEE_SAVED_RA	36

.macro LEAVE_FOR target:req, pushed=8
	lw	t9, 0(sp)
	jr	\target
	 addiu	sp, \pushed
.endm

	.text

/*
 * Returns to $ra + 8 if the hardened copy is to run. A task that moves meanwhile reads another
 * CPU's context, so its own bindings count too.
 */
LEAF(__elfsplit_gate)
	sw	t8, 4(sp)
#ifdef CONFIG_SMP
	lw	t9, TI_CPU(gp)
	sll	t9, 2
	lui	t8, %hi(__per_cpu_offset)
	addu	t9, t8
	lw	t9, %lo(__per_cpu_offset)(t9)
	lui	t8, %hi(__elfsplit_context)
	addu	t8, t9
#else
	lui	t8, %hi(__elfsplit_context)
#endif
	lbu	t8, %lo(__elfsplit_context)(t8)
	lw	t9, TI_FLAGS(gp)
	andi	t9, TASK_BINDINGS
	or	t9, t8
	bnez	t9, 1f
	 lw	t8, 4(sp)
	LEAVE_FOR ra

1:	SAVE_SCRATCH
	CALLEE_SAVED sw, PASSED, sp
	sw	AT, (PASSED + CALLEE_SAVED_RA)(sp)
	addiu	a0, sp, PASSED
	jal	elfsplit_gate_anywhere
	 addiu	a1, sp, FRAME + 8
	sll	t9, v0, 3
	RESTORE_SCRATCH
	addu	ra, t9
	LEAVE_FOR ra
END(__elfsplit_gate)

/* Goes on at the target in $at, or at its alternate address. pushed: with the bytes of the stub. */
.macro CHECK kind:req, pushed:req
LEAF(__elfsplit_\kind)
	sw	t8, 4(sp)
	andi	t9, AT, ELFSPLIT_TARGET_MASK
	sll	t9, 4 - ELFSPLIT_TARGET_SHIFT
	lui	t8, %hi(elfsplit_good_targets)
	addiu	t8, %lo(elfsplit_good_targets)
	addu	t9, t8
	lw	t8, 0(t9)
	beq	t8, AT, 2f
	 lw	t8, 8(t9)
	beq	t8, AT, 1f
	 lw	t8, 4(t9)
	beq	t8, AT, 2f
	 lw	t8, 12(t9)
	bne	t8, AT, 3f
	 nop
1:	lw	AT, -4(AT)
2:	lw	t8, 4(sp)
	.if \pushed > 8
	lw	ra, 8(sp)
	.endif
	LEAVE_FOR AT, \pushed

3:	SAVE_SCRATCH
	move	a0, AT
	addiu	a1, ra, -8
	addiu	a2, sp, FRAME + \pushed
	jal	elfsplit_check_\kind
	 move	a3, s8
	move	t9, v0
	RESTORE_SCRATCH
	b	2b
	 move	AT, t9
END(__elfsplit_\kind)
.endm

	CHECK call, 8
	CHECK jump, 16

/* Counts a call for the record in $at. The probe has pushed $ra and perhaps a target. */
LEAF(__elfsplit_probe)
	lui	t9, %hi(elfsplit_recording)
	lw	t9, %lo(elfsplit_recording)(t9)
	beqz	t9, 1f
	 lw	t9, 12(sp)
	SAVE_SCRATCH
	sw	AT, PASSED(sp)
	sw	t9, (PASSED + 4)(sp)
	move	a0, zero
	jal	elfsplit_count
	 addiu	a1, sp, PASSED
	RESTORE_SCRATCH
1:	LEAVE_FOR ra
END(__elfsplit_probe)

/* Leaves the hardened frames behind, as if their caller had called elfsplit_fail_entry(). */
LEAF(elfsplit_rewind_to_entry)
	CALLEE_SAVED lw, 0, a3
	lw	ra, CALLEE_SAVED_RA(a3)
	j	elfsplit_fail_entry
	 lw	sp, 16(sp)
END(elfsplit_rewind_to_entry)

LEAF(elfsplit_rewind_to_end)
	jal	elfsplit_end_task
	 addiu	sp, a3, -16
	break
END(elfsplit_rewind_to_end)
