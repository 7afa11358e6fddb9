# shellcheck shell=dash
# The guest's side of benches/isolate_cost.rs. Prints one line per workload.
set -eu
export BRIEF=1

workload ioctl /dev/null_ioctl

peer=$(separate_cards)
workload tcp "$peer"
workload udp "$peer"
grep ^isolated /sys/kernel/split/status >&2 || true
