# A module with the rare places of probes. Tests correct the misspelt names after instrumenting.

	.macro function name
	.globl \name
	.type \name, @function
\name:
	.endm

	.macro end name
	.size \name, . - \name
	.endm

	.section .gnu.linkonce.this_module, "aw"
	.zero 64

	.text
function leaf
	ret
end leaf

function conditional
	test %edi, %edi
	jnz leaf
	js imported
1:	nop
	ret
end conditional

function indirect
	call *%r11
	call *8(%rsp)
	call *pointer(%rip)
2:	nop
3:	jmp *%rax
end indirect

function replaced
4:	mov %eax, %edi
	call leaf
5:	ret
end replaced

function into_the_middle
	jmp 1b
end into_the_middle

function has_result
6:	nop
	call kstrdup
	ret
end has_result

function untraced
	call __fentrz__
	ret
end untraced

function orphan.colt
	jmp leaf
end orphan.colt

	.irp name, noinstr.text, noinstr.texx, static_call.texx, altinstr_auy
	.section .\name, "ax"
function in_\name
	jmp leaf
end in_\name
	.endr

	.section .altinstr_replacement, "ax"
7:	nop

	.section .altinstructions, "a"
	.long 4b - ., 7b - .
	.short 0
	.byte 5b - 4b, 1
	.long 6b - ., 7b - .
	.short 0
	.byte 1, 1

	.section __ex_table, "a"
	.long 2b - ., 3b - ., 1

	.data
pointer:
	.quad leaf, conditional, indirect, untraced
