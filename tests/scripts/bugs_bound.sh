# shellcheck shell=dash
# shellcheck disable=SC2086 # $SPLIT, from expect.sh, is one word
# The same bugs on the hardened copy.

# stopped FILE STATUS PATTERN: reading the file logs one violation, and nothing else happens.
stopped() {
	dmesg -c >/dev/null
	# Not cat: its sendfile() holds the pipe's mutex, which a task that ends never gives back.
	output=$(hardened head "/proc/$1")
	is "$1 ends with $2" "$2 " "$? $output"
	log=$(dmesg)
	has "$1 is reported" "\] elfsplit: $3" "$log"
	is "$1 is reported once" 1 "$(echo "$log" | grep -c 'elfsplit:')"
}
at() {
	echo "violation at $1[.a-z0-9]*__hdn(\.moved)?\+0x[0-9a-f]+/0x[0-9a-f]+ \[${2:-bugs}\]:"
}
KILLED=137

if on_mips; then
	has "nothing moves" "not supported" "$( (echo 5 >$SPLIT/rerandomize_ms) 2>&1)"
else
	# This matters only if the modules have been converted to move.
	echo 5 >$SPLIT/rerandomize_ms
fi

is "cleared stack" "zeros zeros zeros" "$(hardened cat /proc/bugs/stale)"
is "others still see litter" "stale stale stale" "$(cat /proc/bugs/stale)"
for round in first cached; do
	is "good pointers, $round" "21 14 7 3" "$(hardened cat /proc/bugs/good_pointers)"
done
echo 1 >/proc/sys/net/core/bpf_jit_enable
is "a compiled filter is a good target" "1 42" "$(hardened cat /proc/bugs/filter)"

stopped bugs/recursion $KILLED "stack-check $(at weigh) the stack is exhausted; the task ends"
stopped bugs/huge_frame $KILLED "stack-check $(at fill_huge_frame)"
stopped bugs/huge_array $KILLED "stack-check $(at read_variable)"
stopped bugs/negative_array $KILLED "stack-check $(at read_variable)"

stopped bugs/null_pointer $KILLED "fptr $(at call) the pointer is null"
stopped bugs/user_pointer $KILLED "fptr $(at call) the pointer leads to user memory"
stopped bugs/data_pointer $KILLED "fptr $(at call) the pointer leads to data"
stopped bugs/wild_pointer $KILLED "fptr $(at call) the pointer leads to unmapped memory"
for case in inside_split inside_unsplit inside_core pointer_under_own_lock; do
	stopped bugs/$case $KILLED "fptr $(at call) the pointer leads into the middle of a function"
done
stopped bugs/inside_by_tail_call $KILLED "fptr $(at tail_call)"

# Twice, since the second would spin if the first had left the lock taken.
for _ in 1 2; do
	stopped bugs/recursion_under_lock $KILLED "stack-check $(at weigh) .*the call fails and the process is killed"
	has "the lock's holder goes on, with its registers" "holder got 0$" "$(dmesg)"
done

stopped bugs/pointer_after_many_entries $KILLED "fptr $(at descend_then_fail) .*the call fails"
has "the lock's holder goes on after many entries" "holder got 0$" "$(dmesg)"
stopped bugs/pointer_below_fixup $KILLED "fptr $(at call_null) .*the call fails"
has "the outermost entry fails, not one between" "holder got 0$" "$(dmesg)"
stopped bugs/recursion_by_pointer $KILLED "stack-check $(at descend_for_ever) .*the call fails"
has "the same after calls through pointers" "holder got 0$" "$(dmesg)"
stopped bugs/array_under_lock $KILLED "stack-check $(at read_variable) .*the call fails"
has "the same from a variable frame" "holder got 0$" "$(dmesg)"
stopped bugs/tail_call_under_lock $KILLED "fptr $(at tail_call) .*the call fails"
has "the same from a tail call" "holder got 0$" "$(dmesg)"

if on_mips; then
	stopped bugs/frame_over_stack_end $KILLED "stack-check $(at write_at_stack_end)"
	hardened modprobe registers
	is "gates and checks keep the registers" "hardened 0 0 0 0 0" "$(cat /proc/registers/results)"
	rmmod registers
	echo 1000 >$SPLIT/hdn_uid_list
	modprobe registers
	is "also a gate that turns away" "base 0 0 0 0 0" "$(cat /proc/registers/results)"
	echo >$SPLIT/hdn_uid_list
	cpus=1 counts="13 12" own=25
else
	is "cleared moved stack" "hardened zeros" "$(hardened cat /proc/shapes/moved_stack)"
	stopped shapes/moved_too_far $KILLED "stack-check $(at shape_moved_stack shapes)"
	taskset -p 1 $$ >/dev/null
	stopped bugs/pointer_with_fpu $KILLED "fptr $(at call)"
	is "the FPU is free again" 1 "$(cat /proc/bugs/fpu_usable)"
	is "an interrupt's stub is a good target" good "$(hardened cat /proc/shapes/interrupt_stub)"
	cpus="1 2" counts="15 13" own=27
fi

echo 1 >$SPLIT/hdn_all
# Each CPU has an interrupt stack of its own, at any page boundary.
for mask in $cpus; do
	taskset -p $mask $$ >/dev/null
	stopped bugs/recursion_in_softirq 0 "stack-check $(at weigh) .*the call fails \(in an interrupt\)"
	stopped bugs/recursion_in_hardirq 0 "stack-check $(at weigh) .*the call fails \(in an interrupt\)"
done
stopped bugs/recursion_in_worker 0 "stack-check $(at weigh) .*stopped for good \(kworker"
stopped bugs/recursion_in_thread 0 "stack-check $(at weigh) .*the task ends \(bugs"
echo 0 >$SPLIT/hdn_all

is "violations are counted" "$counts" "$(status 'stack-check violations') $(status 'fptr violations')"
is "by module too" "hardenings=stack-check,stack-clear,fptr violations=$own" "$(status 'module bugs')"
is "the module still works" "21 14 7 3" "$(hardened cat /proc/bugs/good_pointers)"
sleep 1
lacks "no violation holds on to a mapping" "oldest_ms=[0-9]{4}" "$(cat $SPLIT/status)"
sync
echo "done"
