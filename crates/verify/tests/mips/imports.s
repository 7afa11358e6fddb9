# Imports that are only called, and ones whose address matters.

	.include "frame.s"
	.type declared, @function

	entry caller
	enter 32
	sw $s0, 24($sp)
	address $s0, called
	marker 1
	jalr $s0
	 nop
	address $s0, passed
	jalr $s0
	 move $a0, $s0
	address $v0, declared
	sw $v0, 0($sp)
	address $v0, offset + 8
	jalr $v0
	 lui $s0, %hi(loaded)
	lw $v0, %lo(loaded)($s0)
	lw $s0, 24($sp)
	leave 32
	end caller
