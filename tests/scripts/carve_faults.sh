# shellcheck shell=dash
# The guest's side of benches/carve_faults.rs. The host reads the kernel's log.

has_failed() {
	dmesg | grep -q 'channel failure'
}

# trials MODULE FOLDER...: the workload on each of these in /trials, until a call fails.
trials() {
	local module="$1" work
	shift
	for folder; do
		echo 'the next trial' >/dev/kmsg
		cp "/trials/$folder/$module.ko" "/lib/modules/$(uname -r)"
		[ ! -e "/trials/$folder/$module-user" ] || "/trials/$folder/$module-user" &
		sh -c ". /workloads.sh; workload $module; echo 'the work is done' >/dev/kmsg" &
		work=$!
		while kill -0 $work 2>/dev/null && ! has_failed; do sleep 0.2; done
		if has_failed; then
			# The work goes on for a while, with whatever the failure has left.
			for _ in $(seq 20); do
				! kill -0 $work 2>/dev/null || sleep 0.2
			done
			return
		fi
	done
}
