# Frames of three words. In each function `needs_*` just the middle one may be read before it is written.

.macro function name
	.balign 16
	.globl \name
	.type \name, @function
\name:	call __fentry__
	sub $24, %rsp
.endm
.macro outer_words
	mov %rdi, (%rsp)
	mov %rsi, 16(%rsp)
.endm
.macro end name
	add $24, %rsp
	ret
	.size \name, . - \name
.endm

	.text

function needs_read
	mov 8(%rsp), %rax
end needs_read

function needs_other_half
	mov %edi, 8(%rsp)
	mov 8(%rsp), %rax
end needs_other_half

function needs_one_path
	test %edi, %edi
	jz 1f
	mov %rdi, 8(%rsp)
1:	add 8(%rsp), %rax
end needs_one_path

function needs_after_push
	push %rbx
	mov %rdi, 8(%rsp)
	mov 16(%rsp), %rax
	pop %rbx
end needs_after_push

function needs_pop
	add $8, %rsp
	pop %rax
	add $8, %rsp
	ret
end needs_pop

function needs_index
	outer_words
	mov (%rsp, %rdx, 8), %rax
end needs_index

function needs_callee_below_its_pointer
	outer_words
	lea 16(%rsp), %rdi
	call other
	mov %rax, 8(%rsp)
end needs_callee_below_its_pointer

function needs_own_pointer
	mov %rsp, %rbx
	outer_words
	mov 8(%rbx), %rax
end needs_own_pointer

function needs_argument
	outer_words
	call other
end needs_argument

function needs_string_copy
	outer_words
	mov %rsp, %rsi
	rep movsb
end needs_string_copy

function needs_vector_load
	outer_words
	movdqu (%rsp), %xmm0
end needs_vector_load

function needs_short_fill
	mov %rsi, 16(%rsp)
	mov %rsp, %rdi
	mov $3, %ecx
	rep stosl
	call other
end needs_short_fill

function needs_unknown_fill
	outer_words
	mov $3, %ecx
	mov %rsp, %rdi
	dec %ecx
	rep stosq
	call other
end needs_unknown_fill

function needs_cold_part
	test %edi, %edi
	jz needs_cold_part.cold
1:
end needs_cold_part

	.type needs_cold_part.cold, @function
needs_cold_part.cold:
	mov 8(%rsp), %rax
	jmp 1b
	.size needs_cold_part.cold, . - needs_cold_part.cold

function spills
	mov %edi, (%rsp)
	call other
	mov %rax, 8(%rsp)
	call other
	add 8(%rsp), %rax
	add (%rsp), %eax
end spills

function fills
	mov $3, %ecx
	mov %rsp, %r8
	xor %eax, %eax
	mov %r8, %rdi
	rep stosq
	mov %r8, %rdi
	call other
end fills
