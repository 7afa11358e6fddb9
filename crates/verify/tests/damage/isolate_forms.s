# A module with each form of check and stub. Tests turn the marked bytes into what the rewriter
# would have had to treat otherwise.

	.include "module_frame.s"

	.macro fixup site, to
	.pushsection __ex_table, "a"
	.long \site - ., \to - ., 1
	.popsection
	.endm

	.text
function compiled
	call __fentry__
	test %esi, %esi
	jz 1f
	movb $1, 0x11(%rdi)
1:	mov %esi, 0x22(%rdi,%rdx,4)
	cmp $1, %esi
	mov %rsi, 0x33(%rdi)
	sete %al
	mov %esi, 0x44(%rdi)
	mov $0x12345678, %eax		# marked
	mov %r10d, %eax			# marked
	call kfree
	call kstrdup
	call schedule
	call inner
	call *%rbx
	call *0x18(%rbx)
	call __x86_indirect_thunk_r12
2:	jmp __x86_return_thunk
end compiled

function framed
	call __fentry__
	sub $0x20, %rsp
	orc 0x28
	mov %rdi, 0x18(%rsp)		# marked
	movl $1, number(%rip)
	movq $inner, table(%rip)
	mov %r11, (%rsp,%rsi)
	add $0x20, %rsp
	orc 8
	jmp *%rax
end framed

function assembly
	rep stosq
	movsb
	incl %gs:number(%rip)
	lock btsq %r9, (%rdi)
	movdqu %xmm0, 0x10(%rdi)
	vmovdqu64 %zmm0, 0x40(%rdi)
	jmp kfree
end assembly

	.globl faulting
function faulting
3:	lock cmpxchg %ecx, (%rdi)
4:	setz (%rsi)
	ret
	fixup 3b, 4b
end faulting

function inner
	call __fentry__
	mov 0x55(%rdi), %eax		# marked
	ret
end inner

function patched
	call __fentry__
5:	call *pv_ops+16(%rip)
6:	xchg %ax, %ax
	ret
end patched

function not_addressed
	ret
end not_addressed
	orc 0, 0

	.section .altinstr_replacement, "ax"
7:	mov (%rsi), %ebp		# marked

	.section .altinstructions, "a"
	.long 6b - ., 7b - .
	.short 0
	.byte 2, 2

	.section .parainstructions, "a"
	.quad 5b
	.byte 2, 6
	.balign 8

	.section .return_sites, "a"
	.long 2b - .

	.section .retpoline_sites, "a"
	.long 2b - 5 - .

	.section .call_sites, "a"
	.long 2b - 15 - .

	.section .modinfo, "a"
	.asciz "name=forms", "depends="

	.data
	.balign 8
table:
	.quad compiled, framed, assembly
number:
	.long 0
