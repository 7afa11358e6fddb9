# shellcheck shell=dash
# The guest's side of tests/isolated_drivers.rs. Follows real_work.sh, for its functions.

show_isolated() {
	grep ^isolated /sys/kernel/split/status >&2
}

in_peer() {
	nsenter -t "$peer" -n "$@"
}

exchange() {
	eventually ping -c 1 -W 1 10.0.0.2 >/dev/null
	taskset 1 wget -q -O - http://10.0.0.2/all | sha256sum | cut -d' ' -f1 &
	in_peer taskset 2 wget -q -O - http://10.0.0.1/all | sha256sum | cut -d' ' -f1
	wait $!
}

modprobe e1000
unshare -n httpd -f -h /payload &
peer=$!
httpd -f -h /payload &
eventually has_own_network "$peer"
ip link set eth1 netns "$peer"
in_peer sh -ec 'ip address add 10.0.0.2/24 dev eth1; ip link set eth1 up'
ip address add 10.0.0.1/24 dev eth0
ip link set eth0 up
exchange
card_settings eth0
# Large frames take other paths, through whole pages.
ip link set eth0 mtu 9000
in_peer ip link set eth1 mtu 9000
exchange
show_isolated
rmmod e1000

# card DRIVER RATE
card() {
	modprobe "$1"
	eventually test -e /dev/snd/pcmC0D0p
	tone 0 "$2"
	cat /proc/asound/card0/[ai]* >/dev/null
	show_isolated
	rmmod "$1"
}
card snd_intel8x0 48000
card snd_ens1370 44100
sed -n 's/^capability pages: //p' /sys/kernel/split/status
