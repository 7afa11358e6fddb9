# What a program has besides its moved code. It uses no library, and no address of its own.
# kmod/carving.h and program.rs have the same numbers.

# Each thread's %fs points at the top of its stack, where its message lies.
.set SITE, 0
.set COMMITS, 4
.set ADDRESS, 8
.set VALUE, 16
.set SP, 32
.set REGISTERS, 40
.set TOP, 144
.set DEVICE, 152
.set TARGET, 160
.set SNAPSHOT, 168
.set ATTACHMENT, 320

.set PAGE, 4096
.set STACK_SIZE, 5 * PAGE
.set ARGUMENTS_SIZE, 128
.set ATTACH, 0x4058e520
.set EXCHANGE, 0xe521
.set START, 1
.set SPAWN, 2
.set RETRY, 3
.set ENTER, 4
.set ENOENT, 2
.set ENODEV, 19
.set ESTALE, 116

.macro SYSCALL number
	mov	$\number, %eax
	syscall
.endm

.macro ASK
	mov	%fs:DEVICE, %edi
	mov	$EXCHANGE, %esi
	SYSCALL	16
.endm

.macro EACH_WORD action, first, registers:vararg
	.set	.Lplace, \first
	.irp register, \registers
	.ifc \action, save
	mov	%\register, %fs:.Lplace
	.else
	mov	%fs:.Lplace, %\register
	.endif
	.set	.Lplace, .Lplace + 8
	.endr
.endm

.macro FAIL text, status=1
	lea	8f(%rip), %r12
	mov	$(9f - 8f), %r13d
	mov	$\status, %r14d
	jmp	.Lfail
8:	.ascii	"-user: \text\n"
9:
.endm

.pushsection .rodata
.globl elfsplit_program, elfsplit_program_end
.hidden elfsplit_program, elfsplit_program_end
elfsplit_program:
	.irp routine, .Lmain, .Laccess, .Lupdate, .Lcommit, .Lcall, .Ltimed
	.long	\routine - elfsplit_program
	.endr
# The linker fills these in.
.Lidentity:		.quad 0
.Lname:			.fill 56
.Lname_length:		.long 0
.Lplace_count:		.long 0
.Lcode:			.long 0
.Lcode_size:		.long 0
.Lentries:		.long 0
.Lrelocations:		.long 0
.Lrelocation_count:	.long 0

.Ldevice:
	.asciz	"/dev/elfsplit-carve"

.Lmain:
	cmpq	$1, (%rsp)
	jbe	1f
	FAIL	"takes no arguments; run it as root, before or after its module is loaded", 2
	# mlockall: to page it in might need the module.
1:	mov	$3, %edi
	SYSCALL	151
	mov	.Lplace_count(%rip), %esi
	lea	8(, %rsi, 8), %rsi
	call	.Lmap
	js	.Lno_memory
	mov	%rax, %rbx
	call	.Lnew_stack
	js	.Lno_memory
	mov	%rax, %rsp
	call	.Lattach
	js	.Lrefused

	# Each relocation has a field's address, its size, the number of a place, and an addend.
	mov	.Lrelocations(%rip), %esi
	mov	.Lrelocation_count(%rip), %ecx
2:	dec	%ecx
	js	3f
	mov	(%rsi), %edi
	mov	8(%rsi), %edx
	movslq	12(%rsi), %rax
	add	(%rbx, %rdx, 8), %rax
	mov	%eax, (%rdi)
	add	$16, %rsi
	cmpl	$8, -12(%rsi)
	jne	2b
	mov	%rax, (%rdi)
	jmp	2b
	# mprotect: to be read and run.
3:	mov	.Lcode(%rip), %edi
	mov	.Lcode_size(%rip), %esi
	mov	$5, %edx
	SYSCALL	10
	test	%eax, %eax
	jz	.Lnext
.Lno_memory:
	FAIL	"cannot map its memory"

.Lrefused:
	cmp	$-ENOENT, %eax
	jne	1f
	FAIL	"/dev/elfsplit-carve is missing; load elfsplit.ko first"
1:	cmp	$-ESTALE, %eax
	jne	1f
	FAIL	"the loaded module was carved with another program"
1:	FAIL	"cannot use /dev/elfsplit-carve; run this as root"

.Lfail:
	mov	$2, %edi
	lea	.Lname(%rip), %rsi
	mov	.Lname_length(%rip), %edx
	SYSCALL	1
	mov	%r12, %rsi
	mov	%r13d, %edx
	SYSCALL	1
	mov	%r14d, %edi
.Lexit:
	SYSCALL	231

# Maps %rsi bytes. This and the next two set the sign flag if they fail.
.Lmap:
	xor	%edi, %edi
	mov	$3, %edx
	mov	$0x22, %r10d
	mov	$-1, %r8
	xor	%r9d, %r9d
	SYSCALL	9
	test	%rax, %rax
	ret

# Gives the top of a stack, which has a guard page below and a message above.
.Lnew_stack:
	mov	$(STACK_SIZE + 2 * PAGE), %esi
	call	.Lmap
	js	1f
	mov	%rax, %rdi
	mov	$PAGE, %esi
	xor	%edx, %edx
	SYSCALL	10
	lea	(PAGE + STACK_SIZE)(%rdi), %rax
	test	%rax, %rax
1:	ret

# On a new stack: waits for the module, and gets its addresses at %rbx unless that is 0.
.Lattach:
	lea	8(%rsp), %rbp
	# arch_prctl: set %fs.
	mov	$0x1002, %edi
	mov	%rbp, %rsi
	SYSCALL	158
	mov	%rbp, %fs:TOP
	# open
	lea	.Ldevice(%rip), %rdi
	mov	$2, %esi
	SYSCALL	2
	test	%eax, %eax
	js	1f
	mov	%eax, %fs:DEVICE
	lea	ATTACHMENT(%rbp), %rdx
	mov	%rdx, %rdi
	lea	.Lidentity(%rip), %rsi
	mov	$8, %ecx
	rep movsq
	mov	%rbp, (%rdi)
	mov	%rbp, 8(%rdi)
	mov	%rbx, 16(%rdi)
	mov	%eax, %edi
	mov	$ATTACH, %esi
	SYSCALL	16
	test	%eax, %eax
1:	ret

# Without another thread, calls only wait longer.
.Lspawn:
	call	.Lnew_stack
	js	.Lnext
	# clone: share memory, files and signals.
	mov	$0x50f00, %edi
	mov	%rax, %rsi
	SYSCALL	56
	test	%eax, %eax
	jnz	.Lnext
	xor	%ebx, %ebx
	call	.Lattach
	jns	.Lnext
	xor	%edi, %edi
	SYSCALL	60

.Lstart:
	mov	%fs:VALUE, %eax
	mov	.Lentries(%rip), %r11d
	mov	(%r11, %rax, 4), %r11d
	sub	$ARGUMENTS_SIZE, %rsp
	EACH_WORD load, REGISTERS, rdi, rsi, rdx, rcx, r8, r9, rax
	call	*%r11
	mov	%rax, %fs:REGISTERS + 48
	mov	%rdx, %fs:REGISTERS + 16
.Lnext:
	movl	$-1, %fs:SITE
	ASK
# The call is over, whether it has returned or failed.
.Lidle:
	mov	%fs:TOP, %rsp
	cmp	$START, %eax
	je	.Lstart
	cmp	$SPAWN, %eax
	je	.Lspawn
	xor	%edi, %edi
	cmp	$-ENODEV, %eax
	je	.Lexit
	FAIL	"the channel has failed"

# The routines that moved code calls keep the flags, and every register that is no result.

.Lupdate:
	EACH_WORD save, SNAPSHOT, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
	pushf
	popq	%fs:SNAPSHOT + 128
	pushq	(%rsp)
	popq	%fs:SNAPSHOT + 136
.Laccess:
	movb	$0, %fs:COMMITS
1:	pushf
	.irp register, rax, rcx, rsi, rdi, r11
	push	%\register
	.endr
	lea	56(%rsp), %rax
	mov	%rax, %fs:SP
	ASK
	test	%eax, %eax
	jnz	2f
	.irp register, r11, rdi, rsi, rcx, rax
	pop	%\register
	.endr
	popf
	ret

.Lcommit:
	movb	$1, %fs:COMMITS
	jmp	1b

2:	cmp	$RETRY, %eax
	jne	.Lidle
	# The memory has changed since its load, so the instruction runs once more.
	EACH_WORD load, SNAPSHOT, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
	pushq	%fs:SNAPSHOT + 136
	popq	(%rsp)
	pushq	%fs:SNAPSHOT + 128
	popf
	jmp	.Laccess

.Lcall:
	EACH_WORD save, REGISTERS, rdi, rsi, rdx, rcx, r8, r9, rax
	pushf
	push	%r11
	lea	24(%rsp), %rax
	mov	%rax, %fs:SP
	ASK
	test	%eax, %eax
	jnz	1f
	EACH_WORD load, REGISTERS, rdi, rsi, rdx, rcx, r8, r9, rax
	pop	%r11
	popf
	ret

1:	cmp	$ENTER, %eax
	jne	.Lidle
	mov	%fs:VALUE, %eax
	mov	.Lentries(%rip), %ecx
	mov	(%rcx, %rax, 4), %eax
	mov	%rax, %fs:TARGET
	EACH_WORD load, REGISTERS, rdi, rsi, rdx, rcx, r8, r9, rax
	pop	%r11
	popf
	jmp	*%fs:TARGET

# Only the program that times the channel has this. %rdi has above bit 20 how often to load from the
# buffer at %rsi, and below it how many bytes to copy there from that at %rdx. First it calls back.
.Ltimed:
	movl	$2, %fs:SITE
	call	.Lcall
	mov	%rdi, %r8
	shr	$20, %r8
	jz	2f
1:	mov	%rax, %fs:TARGET
	lea	(%rsi), %rax
	mov	%rax, %fs:ADDRESS
	mov	%fs:TARGET, %rax
	movl	$0, %fs:SITE
	call	.Laccess
	dec	%r8
	jnz	1b
2:	and	$0xfffff, %edi
	jz	3f
	xchg	%rdi, %rdx
	xchg	%rdi, %rsi
	movl	$1, %fs:SITE
	call	.Lcall
3:	ret
elfsplit_program_end:
.popsection
