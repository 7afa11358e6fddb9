# shellcheck shell=dash
# shellcheck disable=SC2086 # $SPLIT is one word, and the prefixes are lists of words
# Each binding selects the hardened copy for what it names, and for nothing else.

ROOT="as_user 0 0" ALICE="as_user 1000 1000" BOB="as_user 1001 1001"
TASK="cat /proc/where/task"

# The copy in the task, in each interrupt's handler and thread, and in each poll.
everywhere() {
	"$@" cat /proc/where/task /proc/where/irq0 /proc/where/irq1 /proc/where/poll0 /proc/where/poll1 |
		sed 's/hardened/H/g; s/base/b/g; s/ //' | xargs
}

# refusal FILE TEXT [PREFIX...]: why the write fails.
refusal() {
	file=$1 text=$2
	shift 2
	"$@" sh -c "echo '$text' >$SPLIT/$file" 2>&1 | sed 's/.*: //'
}

# Starts a shell that waits. `ask` has it run a command and prints the answer.
start_sleeper() {
	rm -f /tmp/question /tmp/answer
	mkfifo -m 666 /tmp/question /tmp/answer
	# shellcheck disable=SC2016 # for the inner shell
	"$@" sh -c 'read -r command </tmp/question; $command >/tmp/answer' &
	sleep 0.5
}
ask() {
	echo "$@" >/tmp/question
	cat /tmp/answer
}

gates_close() {
	for _ in $(seq 30); do
		[ "$(status gates)" = off ] && break
		sleep 1
	done
	is "gates are NOPs again after $1" off "$(status gates)"
}

bind_processes() {
	is "bound process" "H bb bb b b" "$(everywhere hardened)"
	is "its parent" base "$($TASK)"
	is "over fork and exec" hardened "$(hardened sh -c "sh -c '$TASK; true'; true")"
	is "over a change of user" hardened "$(hardened $ALICE $TASK)"
	is "every thread" hardened "$(as_user threads)"
	is "anyone may bind themselves" hardened "$($ALICE elfsplit run --hardened -- $TASK)"
	is "harden reads back" "0 1" "$(cat $SPLIT/harden) $(hardened cat $SPLIT/harden)"
	is "no way back" hardened "$(hardened sh -c "echo 1 >$SPLIT/hdn_all; echo 0 >$SPLIT/hdn_all; $TASK")"

	start_sleeper $ALICE
	is "other pids need root" "Operation not permitted" "$(refusal harden $! $ALICE)"
	echo $! >$SPLIT/harden
	is "one process is bound" 1 "$(status processes)"
	is "others beside it" "b bb bb b b" "$(everywhere)"
	sleep 3
	is "bound by its pid" hardened "$(ask $TASK)"
	is "no such pid" "No such process" "$(refusal harden 99999)"
	is "no pid at all" "Invalid argument" "$(refusal harden -1)"
	gates_close "the last bound process"
}

bind_users() {
	start_sleeper $ALICE
	printf '\357\273\2777, 1000\r\n' >$SPLIT/hdn_uid_list
	is "the list reads back" 7,1000 "$(cat $SPLIT/hdn_uid_list)"
	is "a process that the user already had" hardened "$(ask $TASK)"
	is "a new process of the user" "H bb bb b b" "$(everywhere $ALICE)"
	is "a set-user-ID program of the user" hardened "$(as_user 1000 0 $TASK)"
	is "other users" "base base" "$($BOB $TASK) $($ROOT $TASK)"
	# On MIPS kprobes do not rest on ftrace.
	on_mips || has "ftrace cannot be turned off under the list" busy "$(sysctl -w kernel.ftrace_enabled=0 2>&1)"
	is "only root sets lists" "Permission denied" "$(refusal hdn_uid_list 5 $ALICE)"
	is "a bad list" "Invalid argument" "$(refusal hdn_uid_list 5,alice)"
	is "changes nothing" 7,1000 "$(status users)"

	start_sleeper $ALICE
	echo 1001 >$SPLIT/hdn_uid_list
	is "a user who left the list" "base hardened" "$(ask $TASK) $($BOB $TASK)"
	echo >$SPLIT/hdn_uid_list
	gates_close users
}

bind_interrupts_and_polls() {
	echo "$IRQ0" >$SPLIT/hdn_irq_list
	is "bound interrupt" "b HH bb b b" "$(everywhere)"
	is "no such interrupt" "Invalid argument" "$(refusal hdn_irq_list 999999)"
	echo where1 >$SPLIT/hdn_napi_if_list
	echo >$SPLIT/hdn_irq_list
	is "bound interface" "b bb bb b H" "$(everywhere)"
	is "no such name" "Invalid argument" "$(refusal hdn_napi_if_list a/b)"
	echo >$SPLIT/hdn_napi_if_list
	gates_close "interrupts and interfaces"
}

# Which of e1000's hardened functions run while its first card gets packets.
e1000_functions() {
	echo >/sys/kernel/tracing/trace
	arping -c 2 -w 2 -I eth1 -s 10.0.0.2 10.0.0.1 >/dev/null
	grep -o 'e1000_[a-z_]*__hdn ' /sys/kernel/tracing/trace | sort -u | xargs
}

bind_a_real_card() {
	ip address add 10.0.0.1/24 dev eth0
	ip address add 10.0.0.2/24 dev eth1
	ip link set eth0 up
	ip link set eth1 up
	echo e1000_clean__hdn e1000_intr__hdn e1000_xmit_frame__hdn >/sys/kernel/tracing/set_ftrace_filter
	echo function >/sys/kernel/tracing/current_tracer
	sleep 3
	echo eth0 >$SPLIT/hdn_napi_if_list
	has "a card's poll" "^e1000_clean__hdn( e1000_xmit_frame__hdn)?$" "$(e1000_functions)"
	echo lo >$SPLIT/hdn_napi_if_list
	cat /sys/class/net/eth0/device/irq >$SPLIT/hdn_irq_list
	is "a card's interrupt" e1000_intr__hdn "$(e1000_functions)"
	echo >$SPLIT/hdn_irq_list
	is "neither" "" "$(e1000_functions)"
	echo >$SPLIT/hdn_napi_if_list
}

# A bound process outlasts the companion module, and lists do not.
modprobe elfsplit
is "gates start as NOPs" off "$(status gates)"
start_sleeper elfsplit run --hardened --
echo 0 >$SPLIT/hdn_uid_list
rmmod elfsplit
has "run refuses without the module" "load elfsplit.ko" "$(hardened true 2>&1)"
modprobe elfsplit
is "a binding outlasts a reload" "1 " "$(ask cat $SPLIT/harden) $(status users)"
hardened modprobe where
is "a call from init code" hardened "$(cat /proc/where/init)"
# This matters only if it has been converted to move.
on_mips || echo 5 >$SPLIT/rerandomize_ms
IRQ0=$(cut -d, -f1 /sys/module/where/parameters/irqs)
modprobe e1000

is "nothing bound" "b bb bb b b" "$(everywhere)"
bind_processes
bind_users
bind_interrupts_and_polls
bind_a_real_card
echo 1 >$SPLIT/hdn_all
is "all" "H HH HH H H" "$(everywhere)"
echo 0 >$SPLIT/hdn_all
is "none" "b bb bb b b" "$(everywhere)"
echo "done"
