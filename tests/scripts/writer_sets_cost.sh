# shellcheck shell=dash
# The guest's side of benches/writer_sets_cost.rs. Prints one line per workload.
set -eu
export BRIEF=1

echo costs >/dev/listener
workload syscalls
workload pipes

peer=$(separate_cards)
workload tcp "$peer"
workload udp "$peer"
grep ^isolated /sys/kernel/split/status >&2
