# shellcheck shell=dash
# The guest's side of benches/run_time_cost.rs. Prints one line per workload.
# The host defines fill_disk.
set -eu

# A RAM disk, because the CPU would be idle while it waits for any other.
fill_disk /dev/ram0
mount -t ext4 /dev/ram0 /mnt
workload files /mnt
umount /mnt

ip link set eth0 up
ip link set eth1 up
sleep 10
workload frames eth0 eth1

peer=$(separate_cards)
workload udp "$peer"
