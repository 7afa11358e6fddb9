#!/bin/busybox sh
# shellcheck shell=dash
# Process 1 of the guest. machine.rs says what each serial port is for.

/bin/busybox mkdir -p /dev /etc /mnt /proc /root /run /sbin /sys /tmp /usr/bin /usr/sbin
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t debugfs debugfs /sys/kernel/debug
mount -t tracefs tracefs /sys/kernel/tracing
ln -s /proc/self/fd /dev/fd
chmod 1777 /tmp
ip link set lo up

# Held open, so that the ports keep their settings and what they have yet to send.
exec 7<>/dev/ttyS1 8<>/dev/ttyS2 9<>/dev/ttyS3

# Changing a port's settings first waits until it has sent everything.
flush() {
	for port; do
		stty -F "/dev/$port" 115200 raw -echo
	done
}

finish() {
	flush ttyS1 ttyS2
	echo "tainted $(cat /proc/sys/kernel/tainted)" >&9
	echo "$1" >&9
	flush ttyS3
	poweroff -f
}

# load NAME [PARAMETER...]
load() {
	local name="$1" complaint
	shift
	grep -q "^$name " /proc/modules && return
	complaint=$(insmod "/lib/modules/$(uname -r)/$name.ko" "$@" 2>&1) ||
		finish "unloadable $name ${complaint##*: }"
}

await_disk() {
	disk "$1" >/dev/null || finish "missing $1"
}

flush ttyS1 ttyS2 ttyS3
# shellcheck source=/dev/null
. /guest/setup

if [ -e /guest/command ]; then
	sh /guest/command </dev/null >&7 2>&8 7>&- 8>&- 9>&-
else
	stty -F /dev/ttyS1 sane
	echo ready >&9
	setsid sh -c 'exec sh -i </dev/ttyS1 >/dev/ttyS1 2>&1' 7>&- 8>&- 9>&-
fi
finish "exit $?"
