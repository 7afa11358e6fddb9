# shellcheck shell=dash
# Split modules on a kernel built from the source. The host adds one of the last two functions.

TRACING=/sys/kernel/tracing

# traced COMMAND [PREFIX...]: the functions that the command's process calls as a task.
traced() {
	command=$1
	shift
	"$@" sh -c "echo \$\$ >$TRACING/set_ftrace_pid; echo 1 >$TRACING/tracing_on
		$command; exit" >/tmp/output
	echo 0 >$TRACING/tracing_on
	awk '!/^#/ && substr($3, 3, 1) == "." { print $(NF - 1) }' $TRACING/trace | sort -u
	echo >$TRACING/trace
}

# listed LIST ITEMS COMMAND...: the functions that run in any context while the list holds the items.
listed() {
	list=$SPLIT/$1
	echo "$2" >"$list"
	shift 2
	echo >$TRACING/set_ftrace_pid
	echo 1 >$TRACING/tracing_on
	"$@" >/dev/null
	echo 0 >$TRACING/tracing_on
	echo >"$list"
	awk '!/^#/ { print $(NF - 1) }' $TRACING/trace | sort -u | xargs
	echo >$TRACING/trace
}

echo 0 >$TRACING/tracing_on
echo 8000 >$TRACING/buffer_size_kb
echo function-fork >$TRACING/trace_options
echo 'romfs_lookup*' >$TRACING/set_ftrace_filter
echo function >$TRACING/current_tracer
cat /romfs.img >/dev/ram0
mkdir -p /mnt
READ='mount -r -t romfs /dev/ram0 /mnt; cat /mnt/* | sha256sum; umount /mnt'

is "the byte order" 0001 "$(printf '\000\001' | od -An -tx2 | xargs)"
is "the base copy of romfs" romfs_lookup "$(traced "$READ")"
is "reads the files" "$CHECKSUM  -" "$(cat /tmp/output)"
has "the hardened copy" '^romfs_lookup__hdn$' "$(traced "$READ" hardened)"
is "reads the same" "$CHECKSUM  -" "$(cat /tmp/output)"
is "a good callback" "0 called|" "$(try good_callback hardened)"
is "a bad one, unbound" "0 called|" "$(try bad_callback)"
has "recursion, bound" '^137 \|stack-check violation at .*__hdn.*the task ends' "$(try recursion hardened)"

unsplit_kernel() {
	is "the kernel checks no pointer" "0 called|" "$(try bad_callback hardened)"
}

split_kernel() {
	has "the kernel checks its pointers" '^137 \|fptr violation at bsearch__hdn.* middle of a function' \
		"$(try bad_callback hardened)"
	is "split_harden" "0 1" "$(cat /proc/self/split_harden) $(hardened cat /proc/self/split_harden)"
	echo >$TRACING/set_ftrace_filter
	# The shell runs its own applets without an execve.
	work='/bin/sh -c uname >/dev/null; trap true USR1; kill -USR1 $$'
	lacks "an unbound process runs no hardened code" __hdn "$(traced "$work")"
	functions=$(traced "$work" hardened)
	for function in sys_newuname sys_execve kernel_clone handle_mm_fault get_signal do_exit; do
		has "$function runs hardened" "${function}__hdn\$" "$functions"
	done
	lacks "and none of them as base code" \
		'(sys_newuname|sys_execve|kernel_clone|handle_mm_fault|get_signal|do_exit)$' "$functions"

	echo 'sys_newuname*' >$TRACING/set_ftrace_filter
	is "the indirect system call, unbound" sys_newuname "$(traced indirect_uname)"
	is "and bound" "sys_newuname__hdn Linux" "$(traced indirect_uname hardened) $(cat /tmp/output)"
	is "a user" sys_newuname__hdn "$(listed hdn_uid_list 0 indirect_uname)"
	echo 'icmp_rcv*' >$TRACING/set_ftrace_filter
	ip link set lo up
	is "an interface" icmp_rcv__hdn "$(listed hdn_napi_if_list lo ping -c 1 127.0.0.1)"
	echo 'c0_compare_interrupt*' >$TRACING/set_ftrace_filter
	timers=$(awk -F : '/timer/ { print $1 }' /proc/interrupts)
	is "an interrupt" c0_compare_interrupt__hdn "$(listed hdn_irq_list "$timers" sleep 0.2)"
	echo 1 >"$SPLIT/hdn_all"
	is "everything hardened" "$CHECKSUM  -" "$(sh -c "$READ")"
}
