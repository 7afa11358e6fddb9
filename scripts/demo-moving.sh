# shellcheck shell=dash
# The guest's side of scripts/demo: the drivers move every 20 ms while they write and read a file.
set -eu

echo 20 >/sys/kernel/split/rerandomize_ms
head -c 4194304 /dev/urandom >/tmp/data
mount -t ext4 /dev/nvme0n1 /mnt
cp /tmp/data /mnt/moving
umount /mnt
mount -t ext4 /dev/nvme0n1 /mnt
sha256sum /tmp/data /mnt/moving
cmp /tmp/data /mnt/moving
echo
grep -E '^(moves: [1-9]|placed )' /sys/kernel/split/status
umount /mnt
