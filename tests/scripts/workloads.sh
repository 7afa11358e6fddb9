# shellcheck shell=dash
# The guest's side of src/workloads.rs. It follows real_work.sh in /workloads.sh.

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

# record_all MODULE...: each workload on the stock module, and then recorded on the instrumented one.
# The profiles leave the guest as an archive on its third disk.
record_all() {
	for module; do
		workload "$module"
	done
	cp /instrumented/*.ko "/lib/modules/$(uname -r)"
	mkdir /results
	for module; do
		elfsplit record --module "$module" -o "/results/$module.json" -- \
			sh -c ". /workloads.sh; workload $module"
	done
	tar -c -f "$(disk 3)" -C /results .
	sync
}

# carved MODULE FOLDER: the workload on the module that is carved into that folder.
carved() {
	cp "$2/$1.ko" "/lib/modules/$(uname -r)"
	# Not a child of this shell, for whose children a workload may wait.
	("$2/$1-user" &)
	workload "$1"
}
