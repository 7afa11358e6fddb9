# shellcheck shell=dash
# The guest's side of tests/moving_drivers.rs. Follows real_work.sh, and the test appends the calls.
SPLIT=/sys/kernel/split

status() {
	sed -n "s/^$1: //p" $SPLIT/status
}

# moving MODULE...: fails unless each of them is placed, with everything on.
moving() {
	for module; do
		grep -q "^placed $module: rerandomize,encrypt,stacks " $SPLIT/status
	done
}

usb_stick() {
	modprobe -a xhci_pci sd_mod usb_storage
	moving xhci_hcd usb_storage
	eventually test -b /dev/sda
	dd if=/payload/all of=/dev/sda bs=64k conv=fsync status=none
	echo 3 >/proc/sys/vm/drop_caches
	echo "checksum usb $(head -c "$(wc -c </payload/all)" /dev/sda | sha256sum | cut -d' ' -f1)"
	dd if=/dev/zero of=/dev/sda bs=64k count=16 conv=fsync status=none
}

over_fuse() {
	modprobe fuse
	moving fuse
	fuse2fs -f -s "$(disk 1)" /mnt >&2 &
	eventually test -d /mnt/files
	cp -r /mnt/files /mnt/copy
	echo 3 >/proc/sys/vm/drop_caches
	echo "checksum fuse $(checksum /mnt/copy)"
	rm -r /mnt/copy
	umount /mnt
	wait $!
}

# every MILLISECONDS COMMAND...: says how many moves there were while the command ran.
every() {
	local before
	echo "$1" >$SPLIT/rerandomize_ms
	shift
	before=$(status moves)
	"$@"
	echo "moves $(($(status moves) - before))"
}

ext4_on_nvme() {
	modprobe -a nvme crc32c_intel ext4
	moving nvme nvme_core ext4 jbd2
	change_ext4
}

card() {
	modprobe "$1"
	moving "$1"
	network "$1"
}

# Each round unloads drivers while tasks read and send through them.
unload_under_load() {
	for _ in $(seq "$1"); do
		modprobe -a nvme e1000e
		eventually ip link set eth0 up
		ip link set eth1 up
		ip address add 10.0.0.1/24 dev eth0
		device=$(disk 2)
		(while dd if="$device" of=/dev/null bs=4k iflag=direct status=none; do :; done) 2>/dev/null &
		ping -b -i 0.01 -w 3 10.0.0.255 >/dev/null 2>&1 &
		sleep 0.5
		rmmod e1000e
		# An open disk holds its driver, so the rmmod has to fall between two opens.
		echo 1 >/sys/block/"${device##*/}"/device/device/remove || echo 1 >/sys/class/nvme/nvme0/device/remove
		eventually rmmod nvme 2>/dev/null
		wait
		echo 1 >/sys/bus/pci/rescan
	done
	echo "unloaded $1"
}

is_settled() {
	! grep -q oldest_ms $SPLIT/status
}

# What is in use once nothing moves and no old mapping is left. An unpurged area is already free.
resources() {
	local period
	period=$(cat $SPLIT/rerandomize_ms)
	echo 0 >$SPLIT/rerandomize_ms
	eventually is_settled
	for _ in 1 2; do
		echo 3 >/proc/sys/vm/drop_caches
		sleep 1
	done
	echo "resources $(status moves) $(status 'page tables') $(status stacks) $(grep -c '^placed ' $SPLIT/status)" \
		"$(awk '$1 == "MemFree:" { print $2 }' /proc/meminfo)" "$(grep -vc unpurged /proc/vmallocinfo)"
	echo "$period" >$SPLIT/rerandomize_ms
}

# Works until there have been this many moves.
long_run() {
	local goal
	echo 1 >$SPLIT/rerandomize_ms
	ext4_on_nvme
	resources
	goal=$(($(status moves) + $1))
	while [ "$(status moves)" -lt "$goal" ]; do
		change_ext4
	done
	resources
}
