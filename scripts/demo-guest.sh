# shellcheck shell=dash
# The guest's side of scripts/demo: two processes do the same I/O at once, on different copies.
set -eu
tracing=/sys/kernel/tracing

mount -t ext4 /dev/nvme0n1 /mnt
head -c 4194304 /dev/urandom >/tmp/data
cp /bin/busybox /tmp/dd

# The kernel's own tracer is the witness. ext4 calls the first function for each direct write,
# and the driver calls the second for each request to the disk.
for function in ext4_iomap_begin nvme_setup_cmd; do
	echo "$function ${function}__hdn"
done >$tracing/set_ftrace_filter
echo function >$tracing/current_tracer

set -- /tmp/dd if=/tmp/data bs=64k oflag=direct status=none
"$@" of=/mnt/plain &
plain=$!
elfsplit run --hardened -- "$@" of=/mnt/hardened &
hardened=$!
wait $plain
wait $hardened
echo 0 >$tracing/tracing_on

# calls PID FUNCTION: how often the process itself, not an interrupt, entered the function.
calls() {
	grep -c -E -- "-$1 +\[[0-9]+\] +[^ ]{2}\.[^ ]* .*: $2 <-" $tracing/trace || true
}

row() {
	printf '%-32s %17s %22s %15s %20s\n' "$@"
}

echo
echo "Two processes wrote 4 MiB each to ext4 on NVMe. Their calls, counted by ftrace:"
echo
row "" ext4_iomap_begin ext4_iomap_begin__hdn nvme_setup_cmd nvme_setup_cmd__hdn
for process in "$plain dd" "$hardened elfsplit run --hardened -- dd"; do
	pid=${process%% *}
	row "${process#* }" "$(calls "$pid" ext4_iomap_begin)" "$(calls "$pid" ext4_iomap_begin__hdn)" \
		"$(calls "$pid" nvme_setup_cmd)" "$(calls "$pid" nvme_setup_cmd__hdn)"
done
echo
echo "The kernel enters a module at a base function, whose gate sends a bound process on to __hdn."

echo
umount /mnt
mount -t ext4 /dev/nvme0n1 /mnt
sha256sum /tmp/data /mnt/plain /mnt/hardened
cmp /tmp/data /mnt/plain
cmp /tmp/data /mnt/hardened
echo
cat /sys/kernel/split/status

[ "$(calls $plain ext4_iomap_begin)" -gt 0 ]
[ "$(calls $plain '.*__hdn')" = 0 ]
[ "$(calls $hardened ext4_iomap_begin__hdn)" -gt 0 ]
[ "$(calls $hardened nvme_setup_cmd__hdn)" -gt 0 ]
echo
echo "One process ran on the base copy, the other on the hardened copy, and both wrote the same data."
