# shellcheck shell=dash
# Comes before the benchmarks that send packets from one card to the other.

# Prints the namespace of the other end. In one, the kernel would take a short cut past the cards.
separate_cards() {
	unshare -n sleep 100000 >/dev/null &
	sleep 1
	ip link set eth1 netns $!
	nsenter -t $! -n sh -ec 'ip address add 10.0.0.2/24 dev eth1; ip link set eth1 up'
	ip address add 10.0.0.1/24 dev eth0
	ip link set eth0 up
	sleep 10
	ping -c 1 10.0.0.2 >/dev/null
	echo "/proc/$!/ns/net"
}
