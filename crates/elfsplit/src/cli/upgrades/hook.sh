#!/bin/sh
# Keeps the rewritten modules of the kernel $1 as /etc/elfsplit.conf asks.
# `elfsplit upgrades enable` wrote this file, and `elfsplit upgrades disable` removes it.

[ -n "$1" ] || exit 0
event=$(CDPATH='' cd "$(dirname "$0")" && pwd)
root=${event%/etc/kernel/*}

case $event in
*/prerm.d) action=undo ;;
*) action=apply ;;
esac
# Headers may come without their kernel.
[ $action = undo ] || [ -e "$root/lib/modules/$1/modules.order" ] || exit 0

# Standard input and output may be debconf's. A failure must not leave the kernel half installed,
# with no initramfs: a module that has no copy loads as it was shipped.
"$root/usr/local/libexec/elfsplit" upgrades $action --root "$root/" -- "$1" </dev/null >&2 ||
	echo "elfsplit: WARNING: mend the above, then run: elfsplit upgrades $action $1" >&2
