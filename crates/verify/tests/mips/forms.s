# The forms of the format that stock modules have seldom or never.

	.include "frame.s"

	function leaf
	jr $ra
	 addiu $v0, $a0, 1
	end leaf

	function inner
	beqz $a0, 1f
	 nop
	jr $ra
	 addiu $v0, $a0, 2
1:	break 0x77
	end inner

	.weak overridable
	function overridable
	jr $ra
	 nop
	end overridable

	entry traced
	enter
1:	address $v1, _mcount
	move $at, $ra
	addiu $t4, $sp, 20
	jalr $v1
	 addiu $sp, $sp, -8
	leave
	end traced
	.pushsection __mcount_loc, "a"
	.word 1b
	.popsection
	.pushsection _kprobe_blacklist, "aw"
	.word traced
	.popsection

	entry halves
	enter
	# Two upper halves for one lower, and the lower before them in the code.
	bnez $a0, 2f
	 lui $v0, %hi(leaf)
	b 3f
	 nop
1:	addiu $v0, $v0, %lo(leaf)
	jalr $v0
	 nop
	# One upper half for several lower ones, crossed with another pair.
	lui $v0, %hi(variable)
	lui $v1, %hi(outside + 0x18004)
	lw $a0, %lo(variable)($v0)
	lw $a1, %lo(outside + 0x18004)($v1)
	sw $a1, %lo(variable + 4)($v0)
	sw $a0, %lo(variable)($v0)
	leave
2:	lui $v0, %hi(leaf)
3:	b 1b
	 nop
	end halves

	entry known_calls
	enter 32
	sw $s0, 24($sp)
	address $s0, inner
	marker 1
	jalr $s0
	 nop
	move $v1, $s0
	jalr $v1
	 nop
	address $v0, overridable
	jalr $v0
	 nop
	address $v0, import
	jalr $v0
	 nop
	lw $s0, 24($sp)
	lw $ra, 28($sp)
	address $t9, leaf
	jr $t9
	 addiu $sp, $sp, 32
	end known_calls

	entry short_calls
	enter
	jal leaf
	 nop
	bal inner
	 li $a0, 1
	jal import
	 li $a0, 2
	jal overridable
	 nop
	jal elsewhere
	 nop
	bltzal $a0, leaf
	 nop
	lw $ra, 20($sp)
	j import
	 addiu $sp, $sp, 24
	end short_calls

	entry pointers
	enter
	lw $v0, 0($a0)
	jalr $v0
	 li $a0, 3
	marker 2
	lw $ra, 20($sp)
	lw $t9, 4($v0)
	jr $t9
	 addiu $sp, $sp, 24
	end pointers

	entry likely
	beql $a0, $a1, 1f
	 addiu $sp, $sp, -16
	bgezl $a0, 2f
	 lui $v0, %hi(variable)
	bnel $a0, $zero, 3f
	 addiu $a0, $a0, 1
	jr $ra
	 nop
1:	addiu $sp, $sp, 16
	lui $v0, %hi(variable)
2:	lw $v0, %lo(variable)($v0)
3:	jr $ra
	 nop
	end likely

	entry slots
	marker 3
	beqz $a0, 1f
	 addiu $sp, $sp, -24
	addiu $a0, $a0, 1
1:	sw $ra, 20($sp)
	# Each of these slots writes what its branch reads.
	bnez $v0, 2f
	 lui $v0, %hi(variable)
	sw $zero, %lo(variable)($v0)
2:	lw $v0, %lo(variable)($v0)
	jalr $v0
	 lui $v0, %hi(variable)
	lw $ra, 20($sp)
	addiu $sp, $sp, 24
	bne $sp, $a1, 3f
	 addiu $sp, $sp, -8
	lw $v0, %lo(variable)($v0)
3:	jr $ra
	 addiu $sp, $sp, 8
	end slots

	entry into_slot
	b 2f
	 nop
1:	bnez $a0, 3f
2:	 addiu $a0, $a0, -1
	bgtz $a0, 1b
	 nop
3:	jr $ra
	 nop
	end into_slot

	entry switch
	sll $a0, $a0, 2
	address $v0, .Ltable
	addu $v0, $v0, $a0
	lw $v0, 0($v0)
	jr $v0
	 nop
1:	addiu $sp, $sp, -8
	addiu $sp, $sp, 8
2:	li $v0, 5
3:	jr $ra
	 nop
	end switch
	.pushsection .rodata
	.word 7
.Ltable:
	.word 1b, 2b, 3b, 2b
	.word 7
	.popsection

	entry faults
1:	lw $v0, 0($a0)
	beqz $v0, 3f
2:	 sw $v0, 0($a1)
	li $v0, 1
3:	jr $ra
	 nop
	end faults
	.pushsection .fixup, "ax"
4:	li $v0, -14
	j 3b
	 nop
5:	j 3b
	 li $v0, -5
	.popsection
	.pushsection __ex_table, "a"
	.word 1b, 4b, 2b, 5b
	.popsection

	entry labels
1:	nop
	nop
2:	b 3f
	 nop
3:	j 5f
	 nop
4:	addiu $sp, $sp, -8
	addiu $sp, $sp, 8
5:	jr $ra
	 nop
	end labels
	.pushsection __jump_table, "aw"
	.word 1b, 4b, variable, 2b, 4b, variable, 3b, 5b, variable + 1
	.popsection

	entry frames
	enter 4096
	sw $s8, 16($sp)
	move $s8, $sp
	subu $sp, $sp, $a0
	subu $v0, $sp, $a1
	move $sp, $v0
	move $sp, $s8
	lw $s8, 16($sp)
	leave 4096
	end frames

# The GOT form has to keep $ra, and in the second place $at too. The last load is into $ra.
	entry scratch
	marker 4
	lui $v0, %hi(variable)
	lw $v0, %lo(variable)($v0)
	li $at, 1
	lui $v1, %hi(variable)
	sw $at, %lo(variable)($v1)
	move $t1, $ra
	lui $ra, %hi(variable)
	lw $v1, %lo(variable)($ra)
	move $ra, $t1
	jr $ra
	 marker 5
	end scratch

# Capstone decodes these, and the call does not return.
	entry unusual
	enter
	lwc1 $f0, 0($a0)
	wait
	jal import
	 nop
	end unusual

# These two must stay together.
	entry runs_on
	addiu $a0, $a0, 1
	end runs_on
	entry run_into
	jr $ra
	 move $v0, $a0
	end run_into

	.section .text.unlikely, "ax"
	function elsewhere
	j leaf
	 addiu $a0, $a0, 4
	end elsewhere

	.section .init.text, "ax"
	.globl init_module
	function init_module
	address $t9, from_init
	jr $t9
	 nop
	end init_module
	.zero 8
	function after_padding
	jr $ra
	 nop
	end after_padding

	.text
	function from_init
	jr $ra
	 move $v0, $zero
	end from_init
