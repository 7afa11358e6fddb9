# shellcheck shell=dash
# The guest's side of tests/isolated_sockets.rs. Follows real_work.sh, for its functions.

modprobe -a rds can can_bcm can_raw vcan

rds_traffic exchange info options churn crowd
echo 16 >/proc/sys/net/rds/max_unacked_packets
cat /proc/sys/net/rds/max_unacked_packets
can_traffic raw cyclic filters files churn

# The modules set up a part of each namespace, and tear it down with its links and connections.
unshare -n sh -ec 'rds_traffic info; can_traffic files links'

grep ^isolated /sys/kernel/split/status >&2
# Sockets hold their modules until RCU has freed them.
unload_all
