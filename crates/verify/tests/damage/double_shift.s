# The flags are dead at the entry only because `shld` overwrites them.

	.text
	.globl double_shift
	.type double_shift, @function
double_shift:
	shld $3, %rsi, %rdi
	adc $0, %rdi
	cmp %rsi, %rdi
	ret
	.size double_shift, . - double_shift
