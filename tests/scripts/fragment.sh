# shellcheck shell=dash
# The modules that the Kbuild fragment made are loaded.

is 'unbound' 'base base base' "$(cat /proc/several/copies)"
is 'bound' 'hardened hardened hardened' "$(sh -c "echo 0 >$SPLIT/harden && cat /proc/several/copies")"
has 'the chosen hardenings' '^module several: hardenings=stack-clear,fptr ' "$(cat "$SPLIT/status")"
echo "btf $(test -e /sys/kernel/btf/several && echo loaded)"
echo 'done'
