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

# In one namespace the kernel would take a short cut past the cards.
unshare -n sleep 100000 &
peer=$!
sleep 1
ip link set eth1 netns "$peer"
nsenter -t "$peer" -n sh -ec 'ip address add 10.0.0.2/24 dev eth1; ip link set eth1 up'
ip address add 10.0.0.1/24 dev eth0
sleep 10
ping -c 1 10.0.0.2 >/dev/null
workload udp "/proc/$peer/ns/net"
