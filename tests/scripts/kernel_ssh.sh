# shellcheck shell=dash
# shellcheck disable=SC2086 # $SPLIT, from expect.sh, is one word
# Logs in over the guest's own loopback, with a terminal, and copies a file through.

login() {
	ssh -q -i /tmp/key -o StrictHostKeyChecking=no -o BatchMode=yes "$@"
}

# The session's binding, its user and terminal, and the checksum of what went there and back.
session() {
	login -tt user@127.0.0.1 'cat /proc/self/split_harden; id -un; test -t 0 && echo terminal' |
		tr -d '\r' | xargs
	login user@127.0.0.1 cat </bin/busybox | sha256sum
}

mkdir -p /run/sshd /dev/pts
mount -t devpts devpts /dev/pts
echo sshd:x:100:100::/run/sshd:/bin/false >>/etc/passwd
ssh-keygen -q -t ed25519 -N '' -f /tmp/host
ssh-keygen -q -t ed25519 -N '' -f /tmp/key
chmod 755 /
serve() {
	"$@" /usr/local/bin/sshd -f /dev/null -h /tmp/host -o ListenAddress=127.0.0.1 -o StrictModes=no \
		-o AuthorizedKeysFile=/tmp/key.pub
	sleep 2
}
CHECKSUM=$(sha256sum </bin/busybox | xargs)

serve
is "unbound" "0 user terminal $CHECKSUM" "$(session | xargs)"
echo 100,1000 >$SPLIT/hdn_uid_list
echo lo >$SPLIT/hdn_napi_if_list
is "by user and interface" "1 user terminal $CHECKSUM" "$(session | xargs)"
echo >$SPLIT/hdn_uid_list
killall sshd
sleep 1
serve hardened
is "by process" "1 user terminal $CHECKSUM" "$(session | xargs)"
is "no violation" "0 0" "$(status 'stack-check violations') $(status 'fptr violations')"
echo "done"
