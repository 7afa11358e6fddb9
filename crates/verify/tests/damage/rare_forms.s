# Code whose checks no stock module needs.

.macro function name
	.balign 16
	.globl \name
	.type \name, @function
\name:
.endm
.macro end name
	.size \name, . - \name
.endm

	.text

function variable_frames
	push %rbp
	mov %rsp, %rbp
	sub %r12, %rsp
	sub %rdi, %rsp
	leave
	ret
end variable_frames

function huge_odd_frame
	sub $10003, %rsp
	add $10003, %rsp
	ret
end huge_odd_frame

function reads_flags_at_entry
	adc $0, %rax
	ret
end reads_flags_at_entry

function warns_at_once
	ud2
	push %rbx
	pop %rbx
	ret
end warns_at_once

function ignores_flags
	add $42, %rax
	ret
end ignores_flags

function reads_flags_after_growing
	test %rdi, %rdi
	js 1f
	lea -24(%rsp), %rsp
	sete %al
	add $24, %rsp
1:	ret
end reads_flags_after_growing

function branches_through_memory
	call *8(%r12,%r9,8)
	call *%gs:hook(%rip)
	call *hook(,%rax,8)
	cmp %rsi, %rdi
	call *%rbx
	setc %al
	jmp *16(%rdi)
end branches_through_memory

function jumps_through_table
	jmp *table(,%rdi,8)
1:	sub $8, %rsp
	add $8, %rsp
2:	ret
end jumps_through_table

	.section .rodata
table:	.quad 1b, 2b

	.text
# Callers reach `second` only by adding to the address of `first`.
	.balign 16
	.type first, @function
first:	ret
end first
	.balign 16
	.type second, @function
second:	ret
end second

	.data
	.quad first

	.text
function has_alternative
	call hook
1:	nop
	call *%rax
	ret
end has_alternative

	.section .altinstr_replacement, "ax"
2:	cli

	.section .altinstructions, "a"
	.long 1b - ., 2b - .
	.short 7
	.byte 1, 1
