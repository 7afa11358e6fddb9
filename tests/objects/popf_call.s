# An emulator loads the flags for the stub that it then calls.
	.text
	.globl emulate
	.type emulate, @function
emulate:
	call __fentry__
	push %rsi
	popf
	call *%rdi
	xor %eax, %eax
	ret
	.size emulate, . - emulate
