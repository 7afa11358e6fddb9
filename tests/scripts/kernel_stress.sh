# shellcheck shell=dash
# Runs each of $STRESSORS unbound and then bound, and prints its name and both exit statuses.

mkdir -p /dev/shm /dev/pts /dev/mqueue
mount -t tmpfs tmpfs /dev/shm
mount -t devpts devpts /dev/pts
cd /tmp || exit

stress() {
	"$@" stress-ng "--$name" 2 --timeout 1 --verify --quiet >&2
	echo $?
}

for name in $STRESSORS; do
	echo "$name $(stress) $(stress hardened)"
done
echo "violations $(status 'stack-check violations') $(status 'fptr violations')"
