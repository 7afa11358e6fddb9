#!/bin/sh
# Stands in for `elfsplit run` where the host's program cannot run.

fail() {
	echo "elfsplit: $1" >&2
	exit "$2"
}

usage="this guest has only 'elfsplit run [--hardened] [--] COMMAND...'"
harden=/sys/kernel/split/harden

[ "$1" = run ] || fail "$usage" 2
shift
if [ "$1" = --hardened ]; then
	shift
	[ -e $harden ] || fail "$harden is missing; load elfsplit.ko first" 1
	# The shell's own echo, so that this very process is bound.
	echo 0 >$harden || exit 1
fi
case $1 in
--) shift ;;
-*) fail "$usage" 2 ;;
esac
[ $# -gt 0 ] || fail "$usage" 2
exec "$@"
