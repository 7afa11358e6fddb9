# Shapes that a whole MIPS32 kernel has, and no module.

	.set noreorder
	.macro function name
	.globl \name
	.type \name, @function
\name:
	.endm

	.text
	.space 64

	function crossing
1:	nop
	jr $ra
	 nop
	.size crossing, . - crossing

# The slot of its last branch is the first word of the next function.
	function first
	beqz $a2, 2f
	.size first, . - first

	function second
	sltu $t0, $a1, $a0
2:	jr $ra
	 nop
	.size second, . - second

	.section .discard.split_crossings
	.word 1b

# What `ld -r` leaves of some entries.
	.section .pdr
	.word .text, 0, 0, 0, 0, 0, 0, 0
	.word .text + 0x100000, 0, 0, 0, 0, 0, 0, 0
