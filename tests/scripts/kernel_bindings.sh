# shellcheck shell=dash
# shellcheck disable=SC2086 # $SPLIT and $TRACING are one word each, and the prefixes lists of words
# Which copy of a split kernel runs, as its own function tracer sees it.

TRACING=/sys/kernel/tracing ALICE="as_user 1000 1000" BOB="as_user 1001 1001"
ENTRIES="entries && entries32"

# Prints "CONTEXT FUNCTION" for each call. The context is ., s or h: task, softirq or hardirq.
read_trace() {
	echo 0 >$TRACING/tracing_on
	awk '!/^#/ { print tolower(substr($3, 3, 1)), $(NF - 1) }' $TRACING/trace | sort -u
	echo >$TRACING/trace
}

# trace_process COMMAND [PREFIX...]: only that process and its children, and only as tasks.
trace_process() {
	command=$1
	shift
	"$@" sh -c "echo \$\$ >$TRACING/set_ftrace_pid; echo 1 >$TRACING/tracing_on
		$command >/dev/null; exit" >/tmp/output
	read_trace | sed -n 's/^\. //p'
	echo >$TRACING/set_ftrace_pid
}

# trace_machine COMMAND...
trace_machine() {
	echo 1 >$TRACING/tracing_on
	"$@" >/dev/null
	read_trace
}

# copy [PREFIX...]: the copy that serves a process's system calls.
copy() {
	"$@" sh -c "cat /proc/self/split_harden; echo 1 >$TRACING/tracing_on; uname >/dev/null" | tr -d '\n'
	read_trace | grep -q '__x64_sys_newuname__hdn$' && echo H || echo b
}

from_entry_to_exit() {
	is "the ways in, unbound" "FPE ILL TRAP TRAP SEGV SEGV ALRM x 1 7" "$(sh -c "$ENTRIES")"
	lacks "an unbound process runs no hardened code" __hdn "$(trace_process "$ENTRIES")"
	hardened sleep 100 &
	lacks "nor does it beside a bound one" __hdn "$(trace_process "$ENTRIES")"
	functions=$(trace_process "$ENTRIES" hardened)
	is "the ways in, bound" "FPE ILL TRAP TRAP SEGV SEGV ALRM x 1 7" "$(cat /tmp/output)"
	for function in __x64_sys_execve sys_getppid sys_getpgrp ia32_sys_call do_error_trap do_trap \
		send_sigtrap force_sig handle_mm_fault arch_do_signal_or_restart \
		schedule_tail __seccomp_filter do_exit; do
		has "$function runs hardened" "${function}[.a-z0-9]*__hdn\$" "$functions"
	done
	# The first is where a child crosses. The others begin and end the interrupts that come between.
	is "and no base code" "" "$(echo "$functions" | grep -v '__hdn$' |
		grep -vx -e ret_from_fork -e irq_enter_rcu -e idle_cpu -e handle_softirqs -e __do_softirq \
			-e do_softirq -e 'tick_.*' -e 'ktime_get.*' -e wakeup_softirqd | xargs)"
	killall sleep
}

processes_and_users() {
	echo '__x64_sys_newuname*' >$TRACING/set_ftrace_filter
	chmod 755 $TRACING
	chmod 666 $TRACING/tracing_on
	is "nothing bound" 0b "$(copy)"
	# shellcheck disable=SC2016 # for the inner shell
	bind='echo 1 >/proc/$$/split_harden; echo 0 >/proc/$$/split_harden; exec "$@"'
	is "split_harden binds, for good" 1H "$(copy $ALICE sh -c "$bind" sh)"
	has "but not another user's process" "Permission denied" \
		"$($ALICE sh -c "echo 1 >/proc/$$/split_harden" 2>&1)"
	has "and takes no other words" "Invalid argument" "$(sh -c "echo x >/proc/$$/split_harden" 2>&1)"

	echo 1000 >$SPLIT/hdn_uid_list
	is "a listed user, and others" "1H 0b 0b" "$(copy $ALICE) $(copy $BOB) $(copy)"
	is "a set-user-ID program of the user" 1H "$(copy as_user 1000 0)"
	echo 0 >$SPLIT/hdn_uid_list
	is "a hardened process that leaves the list" "1H 0b" "$(copy) $(copy $BOB)"
	echo >$SPLIT/hdn_uid_list
	echo 1 >$SPLIT/hdn_all
	is "all" 1H "$(copy $BOB)"
	echo 0 >$SPLIT/hdn_all
	is "none" 0b "$(copy)"
}

# The copies that run for a ping to this address.
ping_runs() {
	trace_machine $FAR ping -c 2 "$1" | cut -d' ' -f2 | xargs
}

interfaces_and_interrupts() {
	unshare -n sleep 1000 &
	sleep 1
	FAR="nsenter -t $! -n"
	ip link set eth1 netns $!
	$FAR sh -c 'ip address add 10.0.0.2/24 dev eth1; ip link set eth1 up; ip link set lo up'
	ip address add 10.0.0.1/24 dev eth0
	ip link set eth0 up
	sleep 3
	# Only the side that answers runs icmp_echo.
	echo 'icmp_echo*' >$TRACING/set_ftrace_filter
	echo eth1 >$SPLIT/hdn_napi_if_list
	is "another interface" icmp_echo "$(ping_runs 10.0.0.1)"
	echo eth0 >$SPLIT/hdn_napi_if_list
	is "a card's receive stack" "icmp_echo__hdn icmp_echo" "$(ping_runs 10.0.0.1) $(ping_runs 127.0.0.1)"
	echo lo >$SPLIT/hdn_napi_if_list
	is "packets that were queued" "icmp_echo icmp_echo__hdn" "$(ping_runs 10.0.0.1) $(ping_runs 127.0.0.1)"

	echo >$TRACING/set_ftrace_filter
	echo eth0,eth1 >$SPLIT/hdn_napi_if_list
	is "no base code of the receive stack" "" "$(trace_machine $FAR ping -c 2 10.0.0.1 |
		grep -E '^s (e1000_|ip_|icmp_|arp_|raw_local|ping_|.*gro_|.*skb)' | grep -v '__hdn$' | xargs)"
	echo >$SPLIT/hdn_napi_if_list

	printf '%s\n' '__common_interrupt*' 'e1000_intr*' 'irq_exit_rcu*' >$TRACING/set_ftrace_filter
	cat /sys/class/net/eth0/device/irq >$SPLIT/hdn_irq_list
	functions=$(ping_runs 10.0.0.1)
	for function in __common_interrupt__hdn e1000_intr__hdn irq_exit_rcu__hdn 'e1000_intr '; do
		has "one card's interrupt: $function" "$function" "$functions"
	done
	echo >$SPLIT/hdn_irq_list
	lacks "no interrupt" __hdn "$(ping_runs 10.0.0.1)"
}

echo 0 >$TRACING/tracing_on
echo 20000 >$TRACING/buffer_size_kb
echo function-fork >$TRACING/trace_options
echo function >$TRACING/current_tracer
from_entry_to_exit
processes_and_users
interfaces_and_interrupts
is "no violation" "0 0" "$(status 'stack-check violations') $(status 'fptr violations')"
echo "done"
