# shellcheck shell=dash
# view_cost.sh WORKLOAD: prints the instructions of its best round. Server and client both run here.
# shellcheck source=/dev/null
. /servers.sh

# One client, since the share of requests that several get in one wakeup varies from boot to boot.
ask_web() {
	workload command 'ab -q -n 1000 -c 1 http://127.0.0.1/ >/dev/null'
}

ask_redis() {
	workload command 'redis-benchmark -n 3000 -c 1 -t incr -q >/dev/null'
}

case $1 in
nginx) web 0 env ;;
redis) redis 0 env ;;
loop) workload command 'stream 20 >/dev/null' ;;
# Where a process's memory happens to lie moves these by more than a view does.
*) for _ in 1 2 3 4; do workload "$1"; done | sort -n | head -n 1 ;;
esac
