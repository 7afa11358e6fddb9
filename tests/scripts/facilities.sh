# shellcheck shell=dash
# The kernel's tracers and tables work in hardened code, and odd assembly gives the same results.

TRACING=/sys/kernel/tracing

for copy in base hardened; do
	run() {
		if [ $copy = base ]; then cat "/proc/$1"; else hardened cat "/proc/$1"; fi
	}
	suffix=$([ $copy = base ] || echo __hdn)

	dmesg -c >/dev/null
	is "$copy WARN goes on" "$copy went on: 1" "$(run facilities/warning)"
	has "$copy WARN names its place" "WARNING: .*facilities.c:[0-9]+ warning$suffix\+0x" "$(dmesg)"
	has "$copy WARN unwinds" "\]  ?seq_read_iter\+0x" "$(dmesg)"
	is "$copy faulting user copy" "$copy 0 -14 4" "$(run facilities/user_copy)"
	has "$copy stack trace" \
		"^(stack_trace_save )?trace_inner[.a-z0-9]*$suffix \[facilities\] stack_trace$suffix \[facilities\] seq_read_iter .* (entry_SYSCALL_64_after_hwframe|syscall_common) end$" \
		"$(run facilities/stack_trace | xargs)"
	is "$copy jump label" "off $copy off" "$(run facilities/jump_label)"
	is "$copy static call" "first $copy" "$(run facilities/static_call_site)"
	on_mips && continue
	is "$copy alternatives" "$copy 1 1 0" "$(run facilities/alternatives)"
	is "$copy assembly" "109 0 1 1234 28 0 0 8 6 12" "$(run shapes/results)"
	is "$copy jump table" $copy "$(run shapes/jump_table)"
done

mke2fs /dev/ram0 8192 >/dev/null
mount -t ext4 /dev/ram0 /mnt

# The trace of a bound process that makes a file.
trace() {
	echo >$TRACING/trace
	hardened touch "/mnt/$1"
	cat $TRACING/trace
}

echo stacktrace >$TRACING/events/ext4/ext4_allocate_inode/trigger
echo 1 >$TRACING/events/ext4/ext4_allocate_inode/enable
text=$(trace tracepoint)
has "a tracepoint fires" "ext4_allocate_inode: dev" "$text"
has "from hardened code" "=> __ext4_new_inode__hdn.*=> ext4_create__hdn.*=> path_openat" "$(echo "$text" | xargs)"
echo 0 >$TRACING/events/ext4/ext4_allocate_inode/enable
echo '!stacktrace' >$TRACING/events/ext4/ext4_allocate_inode/trigger

echo ':mod:ext4' >$TRACING/set_ftrace_filter
echo function >$TRACING/current_tracer
text=$(trace function | grep ' touch-')
has "ftrace sees a hardened call" "__ext4_new_inode__hdn <-ext4_create__hdn" "$text"
lacks "and no call from base code" "<-_*ext4_[a-z_]*[a-z]$" "$(echo "$text" | grep -v '<-.*__hdn$')"
echo function_graph >$TRACING/current_tracer
has "the graph tracer nests it" "ext4_create__hdn( \[ext4\])?\(\)( \[ext4\])? \{" "$(trace graph)"
echo nop >$TRACING/current_tracer

# The instruction after the call of __fentry__ is the stack check, which has an exception entry.
offset=5
grep -q __pfx_ext4_create /proc/kallsyms && offset=9
# On MIPS the check comes first, and a base copy starts with a jump label, which takes no kprobe.
base=0
on_mips && offset=8 base=8
cat >$TRACING/kprobe_events <<END
p:at_entry ext4:ext4_create__hdn
p:at_check ext4:ext4_create__hdn+$offset
r:at_return ext4:ext4_create__hdn result=\$retval:s32
p:at_base ext4:ext4_create+$base
END
echo 1 >$TRACING/events/kprobes/enable
text=$(trace kprobe)
on_mips && text=$(touch /mnt/unbound && cat $TRACING/trace)
for probe in "at_entry: \(ext4_create__hdn\+" "at_check: \(ext4_create__hdn\+0x$offset/" "at_return: .* result=0" at_base; do
	has "kprobe $probe" "$probe" "$text"
done
echo 0 >$TRACING/events/kprobes/enable

hardened cp /bin/busybox /mnt/by_bound
umount /mnt
mount -t ext4 /dev/ram0 /mnt
sum=$(sha256sum </bin/busybox)
is "a bound process's data is whole, read by either copy" "$sum $sum" \
	"$(hardened sh -c 'sha256sum </mnt/by_bound') $(sha256sum </mnt/by_bound)"
umount /mnt
echo "done"
