# shellcheck shell=dash
# shellcheck disable=SC2154 # the caller sets $mode
# The kernel's facilities work in converted code, also while it moves.

TRACING=/sys/kernel/tracing

runs_the_specimens() {
	load facilities
	load shapes
	dmesg -c >/dev/null
	is "$mode: WARN goes on" "base went on: 1" "$(cat /proc/facilities/warning)"
	has "$mode: WARN names its place" "WARNING: .*facilities.c:[0-9]+ warning.moved\+0x" "$(dmesg)"
	has "$mode: WARN unwinds" "^warning.moved \(interrupted\) .*seq_read_iter .* entry_SYSCALL_64_after_hwframe$" "$(moved_trace)"
	is "$mode: faulting user copy" "base 0 -14 4" "$(cat /proc/facilities/user_copy)"
	is "$mode: jump label" "off base off" "$(cat /proc/facilities/jump_label)"
	is "$mode: static call" "first base" "$(cat /proc/facilities/static_call_site)"
	is "$mode: alternatives and paravirtual calls" "base 1 1 0" "$(cat /proc/facilities/alternatives)"
	is "$mode: assembly" "109 0 1 1234 28 0 0 8 6 12" "$(cat /proc/shapes/results)"
	is "$mode: an interrupt's stub" good "$(cat /proc/shapes/interrupt_stub)"
	rmmod facilities shapes
}

uses_facilities() {
	is "$mode: exception fixups" "far -14 -14 0 0" "$(nomad faults)"
	is "$mode: a jump label flips under another CPU" "far 0 1" "$(nomad flips)"
	is "$mode: tracepoint" "far 320 300" "$(nomad tracepoint)"
	is "$mode: per-CPU data and current" "far 10 20 11 21 head" "$(nomad per_cpu_data)"
	is "$mode: 7, 14 and variadic arguments" "140 1015 819" "$(nomad arguments)"
	# The first letter of the shell's name.
	is "$mode: user copies on each stack" "far s s s" "$(nomad copies)"
	is "$mode: entries from interrupts" "far hardirq far softirq" "$(nomad interrupts)"
	is "$mode: nested entries" 1830 "$(nomad nesting)"
	echo 0 >/sys/devices/system/cpu/cpu1/online
	nomad nesting >/dev/null
	echo 1 >/sys/devices/system/cpu/cpu1/online
	is "$mode: a CPU that has been offline" "far 10 20 11 21 head" "$(nomad per_cpu_data)"
}

# The trace while the module makes nested entries.
traced() {
	echo >$TRACING/trace
	nomad nested_stack >/dev/null
	cat $TRACING/trace
}

is_traced() {
	# An oops turns it off.
	echo 1 >$TRACING/tracing_on
	echo nested_stack address_of_stack >$TRACING/set_ftrace_filter
	echo function >$TRACING/current_tracer
	has "$mode: ftrace sees a wrapper" "address_of_stack <-witness_call" "$(traced)"
	echo function_graph >$TRACING/current_tracer
	has "$mode: the graph tracer nests entries" "nested_stack.*\{.*address_of_stack.*\}" "$(traced | xargs)"
	echo nop >$TRACING/current_tracer

	cat >$TRACING/kprobe_events <<-END
		p:at_entry nomad:nested_stack
		r:at_return nomad:nested_stack result=\$retval:s32
	END
	echo 1 >$TRACING/events/kprobes/enable
	has "$mode: kprobes on a wrapper" "at_entry: .*at_return: .* result=0" "$(traced | xargs)"
	echo 0 >$TRACING/events/kprobes/enable
	echo >$TRACING/kprobe_events
	is "$mode: a kprobe is refused in moved code only" "0 -22 -2" \
		"$(look probe "$(symbol doubled)") $(look probe "$(symbol doubled.moved)") $(look probe "$(nomad code)")"
	is "$mode: and does no harm" "1 1 42" "$(nomad sleeper)"
}
