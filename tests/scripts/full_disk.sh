# shellcheck shell=dash
# Commands that replace a file on a disk that has room for only a part of it, or for none.
elfsplit graph /romfs.ko -o /romfs.json >/dev/null
elfsplit instrument /romfs.ko -o /counting.ko >/dev/null 2>&1
modprobe mtd
insmod /counting.ko
mount -t tmpfs -o size=16m none /mnt
cp /romfs.json /mnt/profile
elfsplit learn -o /mnt/view -- true >/dev/null 2>&1
echo old >/mnt/file
cat /dev/zero >/mnt/filler 2>/dev/null
truncate -s $(($(stat -c %s /mnt/filler) - 4096)) /mnt/filler
before=$(md5sum /mnt/*)

while read -r line; do
	message=$($line 2>&1 </dev/null)
	is "$line fails" 1 $?
	has 'and says why' '/mnt/.*No space left' "$message"
	is 'and changes nothing' "$before 4" "$(md5sum /mnt/*) $(find /mnt -type f | wc -l)"
done <<END
elfsplit split /romfs.ko -o /mnt/file
elfsplit split /romfs.ko --out-dir /mnt
elfsplit graph /romfs.ko -o /mnt/profile
elfsplit record -o /mnt/profile -- true
elfsplit calibrate --rounds 3 --into /mnt/profile
elfsplit learn -o /mnt/view -- true
partition frontier /romfs.json --html /mnt/file
END
echo 'done'
