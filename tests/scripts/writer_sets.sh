# shellcheck shell=dash
# The cases of modules/listener, whose two forms the host puts in /enforce and /audit.

KILLED=137
WORD='listener may write this function pointer, and it holds'

# Prints the exit status of a process that runs a case, and what the callbacks have counted.
run() {
	dmesg -c >/dev/null
	sh -c "echo $1 >/dev/listener" 2>/dev/null
	local result=$?
	usleep 200000
	echo "$result $(cat /sys/module/listener/parameters/heard)"
}

insmod /enforce/listener.ko
is 'careful code runs' '0 2' "$(run careful)"
is 'and its timer' '0 100' "$(run timely)"
is 'what the kernel has stored is called' '0 0' "$(run kernels-own)"
has 'each of those was checked' '^checked=4 ' "$(status 'writer sets')"

is 'text is not called' "$KILLED 0" "$(run long-label)"
has 'and that is logged' \
	"elfsplit: call violation at notifier_call_chain\+0x.*: $WORD 0x676e6f6c206f6f74, which it may not call" \
	"$(dmesg)"
is 'in one line' 1 "$(dmesg | grep -c elfsplit:)"
is 'nor a function of another type' "$KILLED 0" "$(run other-type)"
has 'and that is logged' "$WORD on_timer.*, which has another annotation" "$(dmesg)"
is 'the module still works' '0 2' "$(run careful)"
has 'and all is counted' '^mode=enforce .* violations=2$' "$(status 'isolated listener')"
is 'for the check too' 2 "$(status 'call violations')"
rmmod listener

insmod /audit/listener.ko
is 'audit mode allows' '0 100' "$(run other-type)"
has 'and logs' "elfsplit: call audit at notifier_call_chain\+0x.*: $WORD on_timer" "$(dmesg)"
run other-type >/dev/null
lacks 'each place once' audit "$(dmesg)"
is "a kernel's function that the module has stored" '0 0' "$(run copied)"
has 'is not its to call' "audit at __wake_up_common.*$WORD autoremove_wake_function, which it may not call" "$(dmesg)"
has 'and each time counts' '^mode=audit .* violations=3$' "$(status 'isolated listener')"
rmmod listener

insmod /enforce/listener.ko
echo 1 >"$SPLIT/hdn_all"
is 'the hardened copy calls a good timer' '0 100' "$(run timely)"
is 'and not a bad one' '0 0' "$(run wide-deadline)"
has 'in its interrupt' "call violation at [a-z_]*__hdn\+0x.*: $WORD 0x.*the call fails \(in an interrupt\)" "$(dmesg)"
has 'which disables the module' '^mode=disabled ' "$(status 'isolated listener')"
echo 'done'
