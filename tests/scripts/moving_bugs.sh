# shellcheck shell=dash
# shellcheck disable=SC2154 # the caller sets $mode
# Ordinary bugs in converted code: what each protection makes of them, and what the log says.

# Runs a case that ends in an oops.
dies() {
	dmesg -c >/dev/null
	output=$("$@" 2>/dev/null)
	is "$mode: $* dies" "died" "$([ $? -gt 128 ] && echo died)$output"
}

# The frames from a function that was entered to its caller.
entered() {
	if mode_has rerandomize; then echo "$1.moved (__)?elfsplit_[a-z_]* $2"; else echo "$1.moved $2"; fi
}

oopses_are_readable() {
	dies nomad null_read
	has "$mode: an oops names function and offset" "RIP: 0010:read_through\+0x[0-9a-f]+/0x[0-9a-f]+ \[nomad\]" "$(dmesg)"
	has "$mode: its trace passes two entries" \
		"^read_through \(interrupted\) $(entered inner_entry witness_call) $(entered null_read run_offer) seq_read_iter .* entry_SYSCALL_64_after_hwframe$" \
		"$(moved_trace)"
	dies nomad failed_assertion
	has "$mode: BUG names its line" "kernel BUG at .*nomad_bugs.c:[0-9]+!.*RIP: 0010:insist[.a-z0-9]*\+0x" "$(dmesg | tr '\n' ' ')"
	dies nomad long_copy
	has "$mode: hardened usercopy still checks" "usercopy: Kernel memory exposure attempt" "$(dmesg)"

	dmesg -c >/dev/null
	is "$mode: WARN in an interrupt goes on" "went on" "$(nomad interrupted)"
	has "$mode: its trace reaches the task below" \
		"^warn_in_interrupt.moved \(interrupted\) .* asm_sysvec_[a-z_]* await_interrupt \(interrupted\) $(entered interrupted run_offer) seq_read_iter .* entry_SYSCALL_64_after_hwframe$" \
		"$(moved_trace)"
}

stale_addresses_fault() {
	# An endbr64 stands before it.
	stale=$(($(symbol doubled.moved) - 4 + $(distance)))
	is "$mode: a far address works while the code stays" 42 "$(look call $stale)"
	move 1
	becomes "$mode: no oops has kept a mapping" 1 mappings
	dies look call $stale
	has "$mode: after a move it faults" "unable to handle page fault for address: $(printf %x $stale)" "$(dmesg)"
}

overflows() {
	dmesg -c >/dev/null
	nomad overflow
	if mode_has encrypt; then
		has "$mode: an overwritten return address faults" "general protection fault|unable to handle page fault" "$(dmesg)"
		lacks "$mode: and leads nowhere" "has landed" "$(dmesg)"
	else
		has "$mode: an overwritten return address is followed" "has landed" "$(dmesg)"
		lacks "$mode: with no fault" "fault" "$(dmesg)"
	fi
}
