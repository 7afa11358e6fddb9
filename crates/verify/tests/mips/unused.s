# Static functions that nothing names. Once they are stripped, only flow can find them.

	.include "frame.s"

	.globl exported
	entry exported
	enter
	address $v0, import
	jalr $v0
	 nop
	end exported

	function after_a_call_that_never_returns
	break 0x77
	end after_a_call_that_never_returns

	entry pointed_at
	jr $ra
	 nop
	end pointed_at

	function traced
	address $v1, _mcount
	move $at, $ra
	move $t4, $zero
	jalr $v1
	 addiu $sp, $sp, -8
	jr $ra
	 nop
	end traced
