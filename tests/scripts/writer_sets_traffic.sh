# shellcheck shell=dash
# Real modules on a kernel with writer sets. Follows real_work.sh, for its functions.

show_status() {
	grep -e ^isolated -e '^writer sets' /sys/kernel/split/status >&2
}

# network() ends by unloading the driver.
rmmod() {
	show_status
	command rmmod "$@"
}

network e1000
echo 1 >/sys/kernel/split/hdn_all
network e1000
echo 0 >/sys/kernel/split/hdn_all

modprobe -a can can_bcm can_raw vcan
can_traffic raw cyclic filters files churn
show_status
unload_all
