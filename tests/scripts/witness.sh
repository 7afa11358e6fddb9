# shellcheck shell=dash
# shellcheck disable=SC2086,SC2154 # $SPLIT, from expect.sh, is one word, and the caller sets $mode
# Comes after expect.sh in the tests of moved code. /modes/MODE holds the modules, converted.

WITNESS=/sys/module/witness/parameters

# nomad CASE. Not cat: its sendfile() holds the pipe's mutex, which a task that dies never gives back.
nomad() {
	head -n 1000 "/proc/nomad/$1"
}

# look QUESTION ADDRESS
look() {
	printf 0x%x "$(($2))" >$WITNESS/address
	head "/proc/witness/$1"
}

# census KEY
census() {
	sed -n "s/^$1: //p" /proc/witness/census
}

section() {
	cat "/sys/module/nomad/sections/$1"
}

symbol() {
	echo "0x$(grep -F '[nomad]' /proc/kallsyms | grep -m1 " $1	" | cut -d' ' -f1)"
}

# From where the code was loaded to where it runs.
distance() {
	echo $(($(look code_start "$(nomad code)") - $(section .moving.text)))
}

period() {
	echo "$1" >$SPLIT/rerandomize_ms
}

# becomes WHAT EXPECTED COMMAND...: the command prints that, sooner or later.
becomes() {
	local what="$1" expected="$2" tries=100
	shift 2
	while [ "$("$@")" != "$expected" ] && [ $((tries -= 1)) -gt 0 ]; do sleep 0.1; done
	is "$what" "$expected" "$("$@")"
}

differs() {
	if [ "$2" != "$3" ]; then echo "ok $1"; else echo "FAILED $1: both are '$2'"; fi
}

# move COUNT: at least so many times, and then no more.
move() {
	local goal=$(($(status moves) + $1))
	period 2
	while [ "$(status moves)" -lt $goal ]; do :; done
	period 0
	# This waits for a move that has begun.
	status moves >/dev/null
}

mappings() {
	status "placed nomad" | sed 's/.*mappings=\([0-9]*\).*/\1/'
}

STACK_PAGES=4
! dmesg | grep -q KernelAddressSanitizer || STACK_PAGES=8

# The pages that are mapped far away, other than those of stacks.
far_pages() {
	echo $(($(census pages) - STACK_PAGES * $(status stacks)))
}

# The functions of the trace in the log, without offsets.
moved_trace() {
	dmesg | sed -n 's/^\[[^]]*\] elfsplit:  \([^+]*\)+[^ ]*\( \[[a-z]*\]\)*/\1/p' | xargs
}

# Whether the mode that is being tested has a feature: rerandomize, encrypt or stacks.
mode_has() {
	case ,$mode, in *,$1,*) ;; *) return 1 ;; esac
}

# load MODULE [PARAMETER]
load() {
	insmod "/modes/$mode/$1.ko" ${2:+"$2"}
}
