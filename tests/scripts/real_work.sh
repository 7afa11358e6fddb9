# shellcheck shell=dash
# The guest's side of tests/real_work.rs and src/workloads.rs, which append the calls.
# Standard output gets only what must be the same however the modules were rewritten.
set -eu
# shellcheck disable=SC3040 # busybox has it
set -o pipefail

# Tries a command for up to 30 seconds.
eventually() {
	for _ in $(seq 300); do
		"$@" && return
		sleep 0.1
	done
	echo "never succeeded: $*" >&2
	return 1
}

# The checksum of all files in a folder, in the order of their names.
checksum() {
	find "$1" -type f | sort | xargs cat | sha256sum | cut -d' ' -f1
}

# The names of the loaded modules, apart from the test's own.
loaded() {
	awk '$1 !~ /^(elfsplit|hit_counter)$/ { print $1 }' /proc/modules
}

# Crypto templates hold on to modules in no particular order, so it may take several tries.
try_to_unload_all() {
	for module in $(loaded); do
		rmmod "$module" 2>/dev/null || true
	done
	# 6.12's core kernel takes this one for itself, and never lets go.
	[ -z "$(loaded)" ] || [ "$(loaded)" = crct10dif_pclmul ]
}

unload_all() {
	echo "loaded: $(loaded | sort | xargs)"
	eventually try_to_unload_all || { lsmod >&2 && false; }
}

filesystems() {
	modprobe -a nvme crc32c_intel ext4 romfs
	read_romfs
	change_ext4
}

read_romfs() {
	mount -t romfs -o ro "$(disk 2)" /mnt
	echo "checksum romfs $(checksum /mnt)"
	umount /mnt
}

change_ext4() {
	mount -t ext4 "$(disk 1)" /mnt
	echo "checksum ext4-read $(checksum /mnt/files)"
	taskset 1 cp -r /mnt/files /mnt/first &
	taskset -c $(($(nproc) - 1)) cp -r /mnt/files /mnt/second
	wait $!
	rm -r /mnt/files
	mv /mnt/first /mnt/files
	umount /mnt

	mount -t ext4 "$(disk 1)" /mnt
	echo "checksum ext4-written $(checksum /mnt/files)"
	echo "checksum ext4-written-beside $(checksum /mnt/second)"
	rm -r /mnt/second
	umount /mnt
}

has_own_network() {
	[ "$(readlink "/proc/$1/ns/net")" != "$(readlink /proc/self/ns/net)" ]
}

# network DRIVER: fetches a file from each of the driver's two cards through the other.
network() {
	local driver="$1" near far peer
	modprobe "$driver"
	# shellcheck disable=SC2046 # one word per card
	set -- $(printf '%s\n' /sys/bus/pci/drivers/"$driver"/*/net/* | sed 's,.*/,,')
	near="$1" far="$2"

	# In one namespace the kernel would take a short cut past the cards.
	unshare -n httpd -f -h /payload &
	peer=$!
	eventually has_own_network "$peer"
	ip link set "$far" netns "$peer"
	nsenter -t "$peer" -n sh -ec "ip address add 10.0.0.2/24 dev $far; ip link set $far up"
	ip address add 10.0.0.1/24 dev "$near"
	ip link set "$near" up
	httpd -f -h /payload &
	eventually ping -c 1 -W 1 10.0.0.2 >/dev/null

	echo "checksum $driver-in $(wget -q -O - http://10.0.0.2/all | sha256sum | cut -d' ' -f1)"
	echo "checksum $driver-out $(nsenter -t "$peer" -n wget -q -O - http://10.0.0.1/all |
		sha256sum | cut -d' ' -f1)"
	ip link set "$near" down
	rmmod "$driver"
	kill "$peer" $!
	wait
}

# pointer EVENTS: asks for each event in that file, and sums the packets that report them.
pointer() {
	# The port is probed after the driver has loaded, and this file appears once the mouse is on.
	eventually test -e /sys/class/input/mouse0/device/device/protocol
	# One at a time, or the mouse and the kernel would merge them.
	while read -r event; do
		# shellcheck disable=SC2086 # an event is several words
		mouse $event
		dd bs=3 count=1 status=none <&3
	done <"$1" 3</dev/input/mouse0 | sha256sum | sed 's/^/checksum mouse /; s/ *-$//'
}

self_tests_are_over() {
	! grep -q -E ': (unknown|larval)$' /proc/crypto
}

# crypto MODES MODULE...: each module tests itself as it loads, and then tcrypt tests it again.
crypto() {
	local modes="$1"
	shift
	modprobe -a "$@"
	# Since 6.12, loading does not wait for them.
	eventually self_tests_are_over
	for mode in $modes; do
		# To leave nothing behind, tcrypt ends with EAGAIN when all its tests pass.
		echo "tcrypt $mode: $(insmod "/lib/modules/$(uname -r)/tcrypt.ko" "mode=$mode" 2>&1 | sed 's/.*: //')"
	done
	eventually self_tests_are_over
	# Which instances of templates, such as cryptd(...), are left depends on timing.
	awk '$1 == "driver" { driver = $3 }
		$1 == "selftest" && driver !~ /[(]/ { print "selftest", driver, $3 }' /proc/crypto | sort
}

# bpf PARAMETER...: one load of test_bpf for each. It fails to load if a test fails.
bpf() {
	for parameter; do
		dmesg -c >/dev/null
		modprobe test_bpf "$parameter"
		dmesg | grep -o 'test_bpf: .*Summary.*'
		rmmod test_bpf
	done
}

static_keys() {
	modprobe test_static_keys
	echo "static keys passed"
}

# traced COMMANDS MODULE:FUNCTION...: runs the commands, and reports as hit_counter does. For MIPS,
# where the kernel has died while stepping over hit_counter's kprobes.
traced() {
	local commands="$1" tracing=/sys/kernel/tracing reader witness
	shift
	# By number, since each name would cost a search of all the kernel's symbols.
	printf '%s\n' "$@" | sed 's/\(.*\):\(.*\)/\2 [\1]/' >/tmp/wanted
	grep -n -x -F -f /tmp/wanted $tracing/available_filter_functions >/tmp/found
	cut -d: -f1 /tmp/found >$tracing/set_ftrace_filter
	echo function >$tracing/current_tracer
	# Read at once, while the modules are there to give the names.
	cat $tracing/trace_pipe >/tmp/calls &
	reader=$!
	(eval "$commands")
	kill $reader
	wait $reader 2>/dev/null || true
	echo nop >$tracing/current_tracer
	for witness; do
		echo "hits $witness $(grep -c ":${witness#*:} " /tmp/found)" \
			"$(grep -c ": ${witness#*:} <-" /tmp/calls)" >&2
	done
}
