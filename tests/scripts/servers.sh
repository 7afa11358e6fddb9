# shellcheck shell=dash
# Three applications. Each function takes a number of requests and the words to start it behind,
# and prints its name and how many requests it has served.

mkdir -p /www /var/log/nginx
seq 1000 >/www/index.html
echo 'nobody:x:65534:65534::/:' >/etc/passwd
echo 'nogroup:x:65534:' >/etc/group
cat >/nginx.conf <<'END'
daemon off;
worker_processes 2;
pid /tmp/nginx.pid;
error_log stderr;
events {}
http {
	sendfile on;
	access_log /tmp/access.log;
	client_body_temp_path /tmp/body;
	fastcgi_temp_path /tmp/fastcgi;
	proxy_temp_path /tmp/proxy;
	scgi_temp_path /tmp/scgi;
	uwsgi_temp_path /tmp/uwsgi;
	server { listen 127.0.0.1:80; root /www; }
}
END

# await_port HEX: until the last background job listens there, or has ended.
await_port() {
	until grep -q ":$1 00000000:0000 0A" /proc/net/tcp || ! kill -0 $!; do sleep 0.2; done
}

stop_server() {
	kill $!
	wait $! || echo "the server ended with status $?"
}

ask_web() {
	ab -q -n "$1" -c 8 http://127.0.0.1/ | awk '
		/^Complete requests/ { served += $3 }
		/^(Failed requests|Non-2xx responses)/ { served -= $3 }
		END { print "web", served }'
}

web() {
	local requests="$1"
	shift
	rm -rf /tmp/access.log /tmp/body /tmp/fastcgi /tmp/proxy /tmp/scgi /tmp/uwsgi
	"$@" nginx -e stderr -c /nginx.conf &
	await_port 0050
	ask_web "$requests"
	stop_server
}

ask_redis() {
	redis-benchmark -n "$1" -c 8 -t incr -q >/dev/null
	echo "redis $(redis-cli getdel counter:__rand_int__)"
}

redis() {
	local requests="$1"
	shift
	"$@" redis-server --bind 127.0.0.1 --save '' --logfile /tmp/redis.log &
	await_port 18EB
	ask_redis "$requests"
	stop_server
}

loop() {
	local rounds="$1"
	shift
	"$@" stream "$rounds"
}
