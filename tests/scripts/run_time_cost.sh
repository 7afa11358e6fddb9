# shellcheck shell=dash
# The guest's side of benches/run_time_cost.rs. Prints one line per workload.
set -eu

# A RAM disk, because the CPU would be idle while it waits for any other.
# The hash seed decides the layout of folders, and with it several percent of the work.
seed=01234567-89ab-cdef-0123-456789abcdef
/usr/local/bin/mke2fs -q -t ext4 -b 4096 -U $seed \
	-E hash_seed=$seed,lazy_itable_init=0,lazy_journal_init=0 /dev/ram0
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
