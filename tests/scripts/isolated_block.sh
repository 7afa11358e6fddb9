# shellcheck shell=dash
# The guest's side of tests/isolated_block.rs. It follows real_work.sh.

SECTORS=1024
KEY=000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f
OTHER_KEY=f0e1d2c3b4a5968778695a4b3c2d1e0f0123456789abcdeffedcba9876543210
DM=/dev/mapper
export DM_DISABLE_UDEV=1

# create NAME TARGET ARGUMENT...
create() {
	local name="$1"
	shift
	dmsetup create "$name" --table "0 $SECTORS $*"
}

# reload NAME TARGET ARGUMENT...: the new table is made while the old one is still there.
reload() {
	local name="$1"
	shift
	dmsetup load "$name" --table "0 $SECTORS $*"
	dmsetup suspend "$name"
	dmsetup resume "$name"
}

refused() {
	create refused "$@" 2>/dev/null || echo "refused $1"
}

contents() {
	dd if="$1" bs=$((SECTORS * 512)) count=1 iflag=direct status=none
}

# holds DEVICE FILE
holds() {
	contents "$1" | cmp - "$2"
}

# put CPU FILE DEVICE SIZE FIRST COUNT: copies blocks of that size to the same place.
put() {
	taskset -c "$1" dd if="$2" of="$3" bs="$4" skip="$5" seek="$5" count="$6" \
		oflag=direct conv=notrunc,fsync status=none
}

# change CPU FILE NAME SIZE FIRST COUNT: the same for a device and the file of what it should hold.
change() {
	put "$1" "$2" "$DM/$3" "$4" "$5" "$6"
	dd if="$2" of="/tmp/$3" bs="$4" skip="$5" seek="$5" count="$6" conv=notrunc status=none
}

# as_expected NAME...
as_expected() {
	for name; do
		holds "$DM/$name" "/tmp/$name"
	done
}

# together COMMAND...: runs them at once, and fails if one does.
together() {
	local jobs=
	for command; do
		eval "$command" &
		jobs="$jobs $!"
	done
	for job in $jobs; do
		wait "$job"
	done
}

zero() {
	create zero zero
	put 0 /tmp/a $DM/zero 64k 0 8
	holds $DM/zero /tmp/zeros
	cmp $DM/zero /tmp/zeros
	dmsetup table zero
	dmsetup remove zero
}

# Writes two devices from both CPUs, and keeps their ciphertext in files with this prefix.
encrypt() {
	create xts crypt aes-xts-plain64 $KEY$OTHER_KEY 0 /dev/loop0 0 1 allow_discards
	create essiv crypt aes-cbc-essiv:sha256 $KEY 7 /dev/loop1 0
	together "put 0 /tmp/a $DM/xts 256k 0 1" "put 1 /tmp/a $DM/xts 16k 16 16" \
		"put 1 /tmp/b $DM/essiv 256k 0 1" "put 0 /tmp/b $DM/essiv 16k 16 16"
	contents /dev/loop0 >"$1.xts"
	contents /dev/loop1 >"$1.essiv"
}

stock_ciphertext() {
	insmod /stock-dm-crypt.ko
	encrypt /tmp/stock
	dmsetup remove xts essiv
	rmmod dm_crypt
	put 0 /tmp/zeros /dev/loop0 512k 0 1
	put 0 /tmp/zeros /dev/loop1 512k 0 1
}

crypt() {
	encrypt /tmp/isolated
	cmp /tmp/stock.xts /tmp/isolated.xts
	cmp /tmp/stock.essiv /tmp/isolated.essiv
	together "holds $DM/xts /tmp/a" "cmp $DM/essiv /tmp/b"
	dmsetup table --showkeys essiv
	dmsetup status xts

	dmsetup suspend essiv
	dmsetup message essiv 0 key wipe
	dmsetup message essiv 0 key set $KEY
	dmsetup resume essiv
	holds $DM/essiv /tmp/b

	blkdiscard -l 4096 $DM/xts
	cmp -n 4096 /mnt/0 /tmp/zeros
	reload xts crypt aes-xts-plain64 $KEY$OTHER_KEY 0 /dev/loop0 0 2 no_read_workqueue no_write_workqueue
	put 0 /tmp/a $DM/xts 4k 0 4
	holds $DM/xts /tmp/a

	# One on top of another, with a key from the keyring and a cipher that answers later.
	add_key test:upper 0123456789abcdef
	create upper crypt 'capi:cryptd(cbc(aes-generic))-eboiv' :16:logon:test:upper 0 $DM/xts 0
	put 1 /tmp/b $DM/upper 16k 0 1
	cmp -n 16384 $DM/upper /tmp/b

	refused crypt aes-nothing-plain64 $KEY 0 /dev/loop2 0
	refused crypt aes-cbc-plain $KEY 0 /dev/nothing 0
	dmsetup remove upper xts essiv
}

# With authentication, a sector that was never written is read twice and then fails.
authenticated_crypt() {
	create tags integrity /dev/loop2 0 32 D 0
	create sealed crypt 'capi:authenc(hmac(sha256),xts(aes))-plain64' $KEY$OTHER_KEY 0 $DM/tags 0 \
		1 integrity:32:aead
	put 0 /tmp/a $DM/sealed 16k 0 2
	dd if=$DM/sealed bs=32k count=1 iflag=direct status=none | cmp -n 32768 - /tmp/a
	dd if=$DM/sealed bs=4k skip=8 count=1 iflag=direct of=/dev/null 2>/dev/null || echo "no tag, no data"
	dmsetup remove sealed tags
}

is_merged() {
	dmsetup status origin | grep -q ' \([0-9]*\)/[0-9]* \1$'
}

snapshots() {
	put 0 /tmp/a /dev/loop3 512k 0 1
	for name in origin kept passing; do
		cp /tmp/a /tmp/$name
	done
	create kept snapshot /dev/loop3 /dev/loop4 P 8
	create passing snapshot /dev/loop3 /dev/loop5 N 16 1 discard_zeroes_cow
	create origin snapshot-origin /dev/loop3

	# Whole chunks and parts of chunks, and then with writers that must wait for each other.
	together "change 0 /tmp/b origin 32k 0 4" "change 1 /tmp/c kept 4k 24 16" \
		"change 1 /tmp/c passing 1k 301 9"
	echo 0 >/sys/module/dm_snapshot/parameters/snapshot_cow_threshold
	together "change 0 /tmp/c origin 32k 5 1" "change 1 /tmp/c origin 32k 6 1" \
		"change 0 /tmp/b kept 1k 401 9" "change 1 /tmp/b kept 32k 13 1" "change 0 /tmp/b kept 32k 14 1"
	echo 2048 >/sys/module/dm_snapshot/parameters/snapshot_cow_threshold
	blkdiscard -l 8192 $DM/passing
	dd if=/tmp/zeros of=/tmp/passing bs=8k count=1 conv=notrunc status=none
	as_expected origin kept passing
	dmsetup status kept
	dmsetup status passing
	dmsetup table passing

	# From the disk, and then from the table before.
	dmsetup remove kept
	create kept snapshot /dev/loop3 /dev/loop4 P 8
	reload kept snapshot /dev/loop3 /dev/loop4 P 8
	change 0 /tmp/c origin 4k 120 2
	as_expected kept
	refused snapshot /dev/loop3 /dev/loop3 P 8

	# A snapshot that runs full becomes invalid.
	dmsetup create small --table "0 32 linear /dev/loop6 0"
	create full snapshot /dev/loop3 $DM/small P 8
	change 1 /tmp/c origin 4k 122 4
	dmsetup status full
	dmsetup remove full small

	# The merge changes the origin, so it copies to the other snapshot.
	dmsetup load origin --table "0 $SECTORS snapshot-merge /dev/loop3 /dev/loop4 P 8"
	dmsetup suspend origin kept
	dmsetup resume origin
	dmsetup remove kept
	cp /tmp/kept /tmp/origin
	change 0 /tmp/b origin 4k 70 2
	eventually is_merged
	dmsetup status origin
	as_expected origin passing
	dmsetup remove origin passing
	holds /dev/loop3 /tmp/origin
}

head -c $((SECTORS * 512)) /dev/zero >/tmp/zeros
for name in a b c; do
	head -c $((SECTORS * 512)) /dev/urandom >/tmp/$name
done
modprobe -a loop dm_integrity xts essiv cryptd
# Unlike RAM disks, these end their bios later and in another context, and they can discard.
mount -t tmpfs disks /mnt
for disk in 0 1 2 3 4 5 6; do
	truncate -s 4M /mnt/$disk
	losetup /dev/loop$disk /mnt/$disk
done
stock_ciphertext
modprobe -a dm_zero dm_crypt dm_snapshot
zero
crypt
authenticated_crypt
snapshots
grep ^isolated /sys/kernel/split/status >&2
rmmod dm_zero dm_crypt dm_snapshot
