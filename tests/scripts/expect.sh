# shellcheck shell=dash
# Comes before each script that checks things in the guest. The host counts the "ok" lines.
set -u
SPLIT=/sys/kernel/split

# is WHAT EXPECTED ACTUAL
is() {
	if [ "$2" = "$3" ]; then echo "ok $1"; else echo "FAILED $1: expected '$2', got '$3'"; fi
}

# has WHAT PATTERN TEXT: some line matches the extended regular expression.
has() {
	if echo "$3" | grep -Eq -- "$2"; then echo "ok $1"; else echo "FAILED $1: no '$2' in: $3"; fi
}

# lacks WHAT PATTERN TEXT
lacks() {
	if echo "$3" | grep -Eq -- "$2"; then echo "FAILED $1: '$2' in: $3"; else echo "ok $1"; fi
}

on_mips() {
	[ "$(uname -m)" = mips ]
}

hardened() {
	elfsplit run --hardened -- "$@"
}

# status KEY
status() {
	sed -n "s/^$1: //p" $SPLIT/status
}
