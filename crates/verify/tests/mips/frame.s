# What the other files share. They are assembled in both byte orders.

	.set noreorder
	.set noat
	.set mips32r2

	.macro function name
	.type \name, @function
\name:
	.endm

	.macro end name
	.size \name, . - \name
	.endm

# A function that data points at, and that so needs a gate.
	.macro entry name
	.pushsection .data
	.word \name
	.popsection
	function \name
	.endm

	.macro address register, symbol
	lui \register, %hi(\symbol)
	addiu \register, \register, %lo(\symbol)
	.endm

	.macro enter bytes=24
	addiu $sp, $sp, -\bytes
	sw $ra, \bytes - 4($sp)
	.endm

	.macro leave bytes=24
	lw $ra, \bytes - 4($sp)
	jr $ra
	 addiu $sp, $sp, \bytes
	.endm

# An instruction that matters to nothing, and that a test can find and replace.
	.macro marker number
	addiu $t0, $zero, 0x7700 + \number
	.endm

	.section .gnu.linkonce.this_module, "aw"
	.zero 64
	.section .modinfo, "a"
	.asciz "depends="
	.asciz "name=forms"
	.asciz "vermagic=6.1.0 modversions MIPS32_R2 32BIT"
	.section __versions, "a"
	.word 1
	.ascii "import"
	.zero 54
	.section .note.gnu.build-id, "a", @note
	.word 4, 20, 3
	.asciz "GNU"
	.word 1, 2, 3, 4, 5
	.data
variable:
	.word 0, 0
	.text
