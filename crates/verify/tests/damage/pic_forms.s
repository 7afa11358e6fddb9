# A module with the rare forms of address and exit. Tests change its marked bytes after converting.

	.include "module_frame.s"

	.text
function registers
	mov $table, %edi
	movabs $table, %r9
	lea table(%rip), %r13
	cmp $table, %rax
	sbb $table, %r8
	test $table, %rdx
	push $table
	orc 16
	pop %rax
	orc 8
	ret
end registers

# No register is dead here.
function saving
	movq $table, table+8(%rip)
	lock incl %gs:table(%rax)
	mov %ah, table(%rbx,%rcx,4)
	cmpq $table, 8(%rsp)
	vpaddd table(%r9), %ymm9, %ymm2
	push table(%rip)
	orc 16
	pop %rax
	orc 8
	ret
end saving

function overwriting
	lea 0(%rip), %rdx
	mov %dl, %dl			# marked
	incl table(%rip)
	mov $0x11111111, %ecx		# marked
	ret
end overwriting

function compiled
	call __fentry__
	mov -0x22(%rsp), %rax		# marked
	mov private(%rip), %eax
	test %eax, %eax
	jz __x86_return_thunk
	js imported
	jp overwriting
	jo __x86_indirect_thunk_r11
	call __x86_indirect_thunk_rax
	jmp __x86_return_thunk
end compiled

function tail_caller
	call __fentry__
	jmp callee
end tail_caller

function callee
	call __fentry__
	mov -0x33(%rsp), %rax		# marked
	ret
end callee

function patched
1:	call *pv_ops+16(%rip)
2:	call imported
	ret
end patched
	orc 0, 0

	.section .altinstr_replacement, "ax"
3:	call faster

	.section .altinstructions, "a"
	.long 2b - ., 3b - .
	.short 0
	.byte 5, 5

	.section .parainstructions, "a"
	.quad 1b
	.byte 2, 6
	.balign 8

	.section .rodata.blacklist, "a"	# marked
	.quad registers

	.data
	.type private, @object
private:
	.long 7
	.size private, 4
	.zero 12
table:
	.quad saving, compiled, tail_caller
