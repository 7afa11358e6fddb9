# shellcheck shell=dash
# What scripts/demo records in the guest: the whole life of romfs.
set -eu

modprobe romfs
mount -t romfs -o ro /dev/nvme0n1 /mnt
ls -l /mnt
(cd /mnt && sha256sum -c SHA256SUMS)
umount /mnt
rmmod romfs
