# What makes a file of assembly a module with ORC.

	.macro orc depth, base=5
.Lorc\@:
	.pushsection .orc_unwind_ip, "a"
	.long .Lorc\@ - .
	.popsection
	.pushsection .orc_unwind, "a"
	.short \depth, 0
	.byte \base, 0
	.popsection
	.endm

	.macro function name
	.type \name, @function
\name:
	orc 8
	.endm

	.macro end name
	.size \name, . - \name
	.endm

	.section .gnu.linkonce.this_module, "aw"
	.zero 64
