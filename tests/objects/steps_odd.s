# Symbols that a step must think twice about.

	.section .text.inlined,"axG",@progbits,inlined,comdat
	.weak	inlined, second
	.type	inlined, @function
inlined:
second:	movl	$41, %eax
	ret

	.text
	.type	__pfx_quiet, @function
__pfx_quiet:
	nop
	.type	quiet, @function
quiet:	jmp	inlined
	.size	quiet, . - quiet
quiet.cold:
	ud2
	.globl	main, exported
	.type	main, @function
main:	call	quiet
	addl	pair+4(%rip), %eax
	movq	$pair+8, %rdx
	addl	.Lunnamed(%rip), %eax
	movq	$optional, %rcx
exported:
	ret
	.size	main, . - main

	.data
	.balign	16
pair:	.long	0, 1
	.size	pair, 8
	.balign	16
next:	.quad	quiet
	.size	next, 8
.Lunnamed:
	.long	100
	.comm	tentative, 4

	.section .export_symbol,"a"
__export_symbol_exported:
	.quad	exported
	.section __mcount_loc,"a"
	.quad	quiet
	.section .note.GNU-stack,""
