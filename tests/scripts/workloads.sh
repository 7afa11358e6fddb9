# shellcheck shell=dash
# The guest's side of src/workloads.rs. It follows real_work.sh, and the host appends the calls.

# workload MODULE: the module's whole life, from loading to unloading.
workload() {
	modprobe "$1"
	case $1 in
	romfs) read_romfs ;;
	ext4) change_ext4 ;;
	psmouse) pointer /payload/mouse ;;
	8139cp) network 8139cp ;;
	esac
	# The network's work ends with that.
	[ "$1" = 8139cp ] || rmmod "$1"
}
