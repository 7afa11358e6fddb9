#!/bin/sh
# disk N: waits for the Nth disk and prints its device.
# The driver finds disks after it has loaded, and since 6.12 it numbers them in any order.

for _ in $(seq 300); do
	for folder in /sys/block/nvme*; do
		device=/dev/${folder##*/}
		if [ -b "$device" ] && [ "$(cat "$folder/nsid")" = "$1" ]; then
			echo "$device"
			exit
		fi
	done
	sleep 0.1
done
echo "disk: there is no disk $1" >&2
exit 1
