# Branches that only just reach, over code that every form makes longer.

	.include "frame.s"

	function first
	jr $ra
	 nop
	end first

	entry far
	enter
1:	beq $a0, $a1, 2f
	 addiu $a0, $a0, 1
	bltzl $a0, 2f
	 addiu $a0, $a0, 2
	bc1t 2f
	 nop
	bnez $a2, 3f
	 nop
	b 2f
	 addiu $a0, $a0, 3
3:	.rept 7500
	lui $v0, %hi(variable)
	lw $v0, %lo(variable)($v0)
	jalr $v0
	 nop
	.endr
	bgtz $v0, 1b
	 lui $v0, %hi(variable)
	lw $v0, %lo(variable)($v0)
	bal first
	 li $a0, 4
	# These addresses are more than 64 KiB apart, and their upper halves differ.
	address $a0, first
	address $a1, last
	jal last
	 nop
2:	leave
	end far

	function last
	jr $ra
	 nop
	end last
