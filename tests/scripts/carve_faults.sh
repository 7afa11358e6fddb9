# shellcheck shell=dash disable=SC2154
# The guest's side of benches/carve_faults.rs, which sets $module and reads the kernel's log.

cp "/trial/$module.ko" "/lib/modules/$(uname -r)"
[ ! -e "/trial/$module-user" ] || "/trial/$module-user" &
sh -c ". /workloads.sh; workload $module; echo 'the work is done' >/dev/kmsg" &
work=$!
while kill -0 $work 2>/dev/null && ! dmesg | grep -q 'channel failure'; do sleep 0.5; done
# After a failure the work goes on for a while, with whatever that has left.
for _ in $(seq 15); do
	! kill -0 $work 2>/dev/null || sleep 0.2
done
