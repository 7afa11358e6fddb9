# shellcheck shell=dash
# Records ext4 while ftrace watches the same run. Each file is printed after a line "== NAME".
set -eu
cd /sys/kernel/tracing
echo 16384 >buffer_size_kb
echo :mod:ext4 >set_ftrace_filter

cat >/tmp/work <<'END'
mount -t ext4 /dev/nvme0n1 /mnt
for name in a b; do (mkdir /mnt/$name; head -c 60000 /bin/busybox >/mnt/$name/file; sync) & done
wait
mv /mnt/a/file /mnt/b/moved
cmp /mnt/b/file /mnt/b/moved
rm -r /mnt/a
umount /mnt
# Inodes are freed after a grace period.
sleep 1
END
echo function >current_tracer
elfsplit record -o /tmp/profile -- sh -e /tmp/work >&2
echo 0 >tracing_on

echo "== profile"
cat /tmp/profile
echo "== trace"
cat trace
echo "== traceable"
cat set_ftrace_filter
