# shellcheck shell=dash
# romfs with its smallest kernel side in /carved, and the checksum of its files in /checksum.

sum() {
	echo 3 >/proc/sys/vm/drop_caches
	cat /mnt/* | sha256sum | cut -d' ' -f1
}

stop() {
	killall -KILL romfs-user
	while pidof romfs-user >/dev/null; do usleep 1000; done
}

start() {
	(/carved/romfs-user &)
}

figure() {
	status 'carved romfs' | sed "s/.*$1=\([0-9]*\).*/\1/"
}

start
insmod /carved/romfs.ko
mount -t romfs -o ro "$(disk 2)" /mnt
touch /tmp/load
for reader in 1 2 3; do
	while [ -e /tmp/load ]; do sum; done >/tmp/sums$reader 2>&1 &
done
for _ in $(seq "$KILLS"); do
	before=$(figure upcalls)
	while [ "$(figure upcalls)" = "$before" ]; do usleep 1000; done
	stop
	start
done
rm /tmp/load
wait
is 'every read was right' "$(cat /checksum)" "$(sort -u /tmp/sums*)"
is 'no call has failed' 0 "$(figure failures)"
has 'for they were resumed' '^[1-9]' "$(figure resumed)"

echo 3 >/proc/sys/vm/drop_caches
exec 3</mnt/019
echo 500 >"$SPLIT/carve_deadline_ms"
stop
has 'without a program a lookup fails' 'Input/output error' "$(cat /mnt/018 2>&1)"
has 'and so does a read' 'Input/output error' "$(cat <&3 2>&1)"
exec 3<&-
start
echo 10000 >"$SPLIT/carve_deadline_ms"
until [ "$(figure threads)" != 0 ]; do usleep 1000; done
is 'a new one reads all' "$(cat /checksum)" "$(sum)"

echo 500 >"$SPLIT/carve_deadline_ms"
stop
umount /mnt &
until [ "$(figure waiting)" = 1 ]; do usleep 1000; done
has 'what cannot fail waits' 'romfs_kill_sb.* waits for romfs-user' "$(dmesg)"
echo 10000 >"$SPLIT/carve_deadline_ms"
start
wait
is 'the module can be unloaded' 0 "$(rmmod romfs; echo $?)"
while pidof romfs-user >/dev/null; do usleep 1000; done
is 'its program then ends, and lets elfsplit.ko go' 0 "$(rmmod elfsplit; echo $?)"
echo 'done'
