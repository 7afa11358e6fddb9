# shellcheck shell=dash
# The guest's side of tests/calibrate.rs. Standard error gets a cost, and the profile that holds it.
device=/dev/elfsplit-calibrate

# Prints a command's output and status on one line.
outcome() {
	local output status
	output=$("$@" 2>&1)
	status=$?
	echo "$output ($status)"
}

has "needs the module" 'load elfsplit.ko first \(1\)' "$(outcome elfsplit calibrate)"
modprobe elfsplit
has "needs root" 'run this as root \(1\)' "$(outcome su user -c '/usr/local/bin/elfsplit calibrate')"

echo '{"format": "elfsplit-profile", "version": 2}' >/newer.json
has "names a bad profile" 'newer.json: version: .* \(1\)' "$(outcome elfsplit calibrate --into /newer.json)"
has "needs a round" '\(2\)' "$(outcome elfsplit calibrate --rounds 0)"

# In the background, since it takes seconds. It also shows that channels do not hear each other.
outcome cat $device >/tmp/lonely &

table=$(elfsplit calibrate --rounds 20)
has "prints call_ns" '^call_ns +[1-9][0-9]*$' "$table"
has "prints byte_ns" '^byte_ns +[0-9.]+$' "$table"
has "prints the fit" '^r² +[01]\.[0-9]+$' "$table"
is "times 0 to 60 KiB" "$(seq 0 4096 61440)" "$(echo "$table" | awk '/^ *[0-9]/ && $2 > 0 { print $1 }')"
has "works on one CPU" '^call_ns' "$(taskset 1 elfsplit calibrate --rounds 5)"
elfsplit calibrate --rounds 20 --json --into /profile.json >&2
cat /profile.json >&2

has "refuses stray writes" 'Invalid argument' "$(outcome dd if=/dev/zero of=$device count=1 conv=notrunc)"
wait
has "gives up on a caller that never comes" 'timed out \(1\)' "$(cat /tmp/lonely)"

is "can be killed" 143 "$( (timeout 2 elfsplit calibrate --rounds 100000; echo $?) 2>/dev/null)"
is "lets the module go" " (0)" "$(outcome rmmod elfsplit)"
