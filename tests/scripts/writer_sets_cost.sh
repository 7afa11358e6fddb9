# shellcheck shell=dash
# The guest's side of benches/writer_sets_cost.rs. Prints one line per workload.
set -eu
export BRIEF=1

echo costs >/dev/listener
workload syscalls
workload pipes

# In one namespace the kernel would take a short cut past the cards.
unshare -n sleep 100000 &
peer=$!
sleep 1
ip link set eth1 netns "$peer"
nsenter -t "$peer" -n sh -ec 'ip address add 10.0.0.2/24 dev eth1; ip link set eth1 up'
ip address add 10.0.0.1/24 dev eth0
ip link set eth0 up
sleep 10
ping -c 1 10.0.0.2 >/dev/null
workload tcp "/proc/$peer/ns/net"
workload udp "/proc/$peer/ns/net"
grep ^isolated /sys/kernel/split/status >&2
