# shellcheck shell=dash
# shellcheck disable=SC2086,SC2154 # $SPLIT and $WITNESS are one word, and the caller sets $mode
# Where converted code runs, what is mapped, and who can learn of it.

is_placed_far_away() {
	dmesg -c >/dev/null
	load nomad
	first=$(nomad code)
	rmmod nomad
	is "$mode: init and exit call moved code" "far far" "$(dmesg | sed -n 's/.*nomad: .* calls //p' | xargs)"
	becomes "$mode: unloading unmaps it" 0 far_pages
	has "$mode: a failing init is told" "out of domain" "$(load nomad fails=1 2>&1)"
	becomes "$mode: and leaves nothing" 0 far_pages

	load nomad
	code=$(nomad code)
	differs "$mode: each load has its own address" "$first" "$code"
	is "$mode: status" "$mode mappings=1" "$(status 'placed nomad')"
	is "$mode: it is over a terabyte from the modules" 1 $(($(section .moving.text) - code > 1 << 40))
	sleep 0.2
	is "$mode: by default it stays" "0 $code" "$(cat $SPLIT/rerandomize_ms) $(nomad code)"
}

has_tight_permissions() {
	shift_by=$(distance)
	for case in "text r-- r-x" "got r-- r--" "data r-- rw-"; do
		at=$(section ".moving.${case%% *}")
		is "$mode: as loaded, and far away" "$case" \
			"${case%% *} $(look access "$at") $(look access "$at + $shift_by")"
	done
	is "$mode: the wrappers' GOT is read-only" r-- "$(look access "$(section .got.entries)")"
	is "$mode: the code has no writable alias" r-- "$(look direct_access "$(nomad code)")"
	is "$mode: nothing is writable and executable" 0 "$(census 'writable and executable')"
	plt=$(look word "$(symbol __elfsplit_pic) + 104")
	case $(cat /sys/devices/system/cpu/vulnerabilities/spectre_v2) in
	*Retpolines*) has "$mode: the PLT has retpolines" 'cc00000001e8$' "$(look word "$plt")" ;;
	*) has "$mode: the PLT has plain jumps" '25ff$' "$(look word "$plt")" ;;
	esac
}

stays() {
	period 1
	sleep 0.2
	period 0
	is "$mode: it stays whatever the period" "$code" "$(nomad code)"
}

moves() {
	frame=$(look frame "$code") stack=$(nomad stack) key_at=
	mode_has encrypt && key_at=$(section .moving.key) && key=$(look word "$key_at + $(distance)")
	nomad visit >/dev/null
	nomad visit >/dev/null
	move 3
	differs "$mode: the code moves" "$code" "$(nomad code)"
	is "$mode: with no copy" "$frame" "$(look frame "$(nomad code)")"
	becomes "$mode: the old address is unmapped" unmapped look access "$code"
	shift_by=$(distance)
	is "$mode: a private variable moves along" "3 0x0000000000000003" \
		"$(nomad visit) $(look word "$(symbol visits) + $shift_by")"
	is "$mode: and does not show where it was loaded" 0x0000000000000000 "$(look word "$(symbol visits)")"
	if mode_has encrypt; then
		differs "$mode: the key changes" "$key" "$(look word "$key_at + $shift_by")"
		is "$mode: and is read-only" r-- "$(look access "$key_at + $shift_by")"
	fi
	if mode_has stacks; then
		is "$mode: each entry has a stack of its own" "other other" "${stack% *} $(nomad nested_stack)"
		differs "$mode: the stack moves" "$stack" "$(nomad stack)"
		is "$mode: the old stack is unmapped" unmapped "$(look access "${stack#* }")"
	else
		is "$mode: entries stay on the task's stack" "task same" "${stack% *} $(nomad nested_stack)"
	fi
}

# Starts so many tasks that sleep in the module.
add_sleepers() {
	for _ in $(seq "$1"); do nomad sleeper >>/tmp/sleepers & done
	asleep=$((asleep + $1))
	becomes "$mode: $asleep tasks sleep in it" $asleep cat $WITNESS/sleepers
}

keeps_mappings_for_sleepers() {
	alone=$(far_pages) code=$(nomad code) asleep=0
	: >/tmp/sleepers
	echo 1 >$WITNESS/holds
	add_sleepers 1
	move 50
	is "$mode: a sleeper keeps its mapping, and no other" "r-x 2" "$(look access "$code") $(mappings)"
	period 5
	add_sleepers 50
	period 0
	is "$mode: later sleepers keep theirs" 1 $(($(mappings) > 3))
	echo 0 >$WITNESS/holds
	wait
	is "$mode: all return safely" "51 1 1 42" "$(uniq -c /tmp/sleepers | xargs)"
	becomes "$mode: then their mappings go" "$alone" far_pages
	is "$mode: the first too" unmapped "$(look access "$code")"
}

reports_its_thread() {
	echo 1 >$WITNESS/holds
	nomad start_resident
	becomes "$mode: its thread runs" 1 cat $WITNESS/sleepers
	move 3
	has "$mode: status tells of the thread" \
		"mappings=2 oldest_ms=[0-9]+$(mode_has stacks && echo ' held_by=nomad')$" "$(status 'placed nomad')"
	echo 0 >$WITNESS/holds
	becomes "$mode: a thread that ends inside lets go" 1 mappings
}

tells_no_address() {
	# Loaded addresses begin with ffffffff.
	far="ff([0-9a-e][0-9a-f]|f[0-9a-e])[0-9a-f]{12}|ffff[0-9a-e][0-9a-f]{11}"
	has "$mode: a far address would be noticed" "$far" "$(nomad code)"
	dmesg -c >/dev/null
	nomad message
	has "$mode: the log names a caller" 'by message.moved\+0x[^ ]* \[nomad\], message.moved \[nomad\], message.moved\+0x' "$(dmesg)"
	lacks "$mode: and has no far address" "$far" "$(dmesg)"

	echo 1 >$WITNESS/holds
	as_user 1000 1000 head /proc/nomad/sleeper >/dev/null &
	becomes "$mode: a user sleeps in it" 1 cat $WITNESS/sleepers
	text=$(as_user 1000 1000 cat $SPLIT/status /proc/modules /proc/$!/stat /proc/$!/wchan /proc/$!/syscall)
	is "$mode: a user can read about it" 0 $?
	# stat is in decimal, where a kernel address has 20 digits. So has an unlimited rlimit.
	lacks "$mode: but no far address" "$far|[0-9]{20}" "$(echo "$text" | sed 's/18446744073709551615//')"
	lacks "$mode: nor can root in the symbols" "$far" "$(grep -F '[nomad]' /proc/kallsyms; cat /proc/modules)"
	echo 0 >$WITNESS/holds
	wait
}

# A thread has let go of the module, and has yet to end when that is unloaded.
unloads_under_a_straggler() {
	echo 1 >$WITNESS/holds
	nomad start_straggler
	becomes "$mode: a straggler waits" 1 cat $WITNESS/sleepers
	rmmod nomad &
	mode_has stacks && wait
	while [ -e /sys/module/nomad ] && [ "$(cat /sys/module/nomad/initstate)" = live ]; do :; done
	sleep 0.1
	echo 0 >$WITNESS/holds
	wait
	becomes "$mode: nothing is left of the module" 0 far_pages
}

takes_periods() {
	for text in 20 ' 20 ' '+20' '020' '20\r\n' '\0357\0273\027720'; do
		period 0
		printf %b "$text" >$SPLIT/rerandomize_ms
		is "the period $text" 20 "$(cat $SPLIT/rerandomize_ms)"
	done
	for text in '' -1 1.5 0x10 '1 2' soon 99999999999; do
		has "the period '$text' is refused" "Invalid argument|out of range" "$(period "$text" 2>&1)"
	done
	has "the period needs root" "Permission denied" "$(as_user 1000 1000 sh -c "echo 1 >$SPLIT/rerandomize_ms" 2>&1)"
	is "none of that changes it" 20 "$(cat $SPLIT/rerandomize_ms)"
	period 0
}

# The host judges these.
sample_addresses() {
	period 1
	for _ in 1 2 3; do nomad code_samples; done | sed 's/^/sample /'
	period 0
	echo "levels $(census levels)"
}
