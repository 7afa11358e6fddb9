# A module whose functions would go wrong if they were converted as others are.

	.include "module_frame.s"

	.text
function loops_by_address
	lea 1f(%rip), %rax
1:	dec %edi
	jz 2f
	jmp *%rax
2:	ret
end loops_by_address

function jumps_from_cold
	call __fentry__
	mov $1f, %rax
	nop
	jmp jumps_from_cold.cold
1:	ret
end jumps_from_cold

function stores_below_stack
	movq $table, -8(%rsp)
	ret
end stores_below_stack

function odd_paravirtual
.Lsite:
	call *pv_ops+8(%rip)
	ret
end odd_paravirtual

function pops_return_address
	pop %rax
	orc 0
	push %rax
	orc 8
	ret
end pops_return_address

function ordinary
	call __fentry__
	ret
end ordinary
	orc 0, 0

	.section .text.unlikely, "ax"
function jumps_from_cold.cold
	jmp *%rax
end jumps_from_cold.cold
	orc 0, 0

	.section .altinstr_replacement, "ax"
.Lreplacement:
	call other

	.section .altinstructions, "a"
	.long .Lsite - ., .Lreplacement - .
	.short 0
	.byte 6, 5

	.data
table:
	.quad loops_by_address, jumps_from_cold, stores_below_stack, odd_paravirtual, pops_return_address
