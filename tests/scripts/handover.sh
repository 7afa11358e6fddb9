# shellcheck shell=dash
# Comes before the scripts that run the cases of modules/handover.

# try CASE [PREFIX...]: the exit status, the output, and what elfsplit logged.
try() {
	name=$1
	shift
	dmesg -c >/dev/null
	output=$("$@" head "/proc/handover/$name")
	echo "$? $output|$(dmesg | sed -n 's/.*elfsplit: //p')"
}
