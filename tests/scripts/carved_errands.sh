# shellcheck shell=dash
# The jobs of modules/errand, whose two forms the host puts in /stock and /carved.
PARAMETERS=/sys/module/errand/parameters
JOBS='nest arguments pointers wait memory switches share'
EIO=-5

run() {
	dmesg -c >/dev/null
	if { echo "$1" >/dev/errand; } 2>/dev/null; then cat $PARAMETERS/result; else echo $EIO; fi
}

counts() {
	for job in count count count count-kept count-kept; do
		echo $job >/dev/errand &
	done
	wait
	run totals
}

start() {
	(/carved/errand-user &)
}

stop() {
	killall -KILL errand-user
	while pidof errand-user >/dev/null; do usleep 10000; done
}

insmod /stock/errand.ko
for job in $JOBS; do
	run "$job" >"/tmp/$job"
done
is 'stock counts' 500050005000100 "$(counts)"
is 'an overrun does damage' '0 1' "$(run overrun) $(run damage)"
rmmod errand

has 'the program needs root' 'run this as root' "$(su user -c /carved/errand-user 2>&1)"
insmod /carved/errand.ko
has 'and its own module' 'carved with another program' "$(/other/errand-user 2>&1)"
start
for job in $JOBS; do
	is "$job gives stock's result" "$(cat "/tmp/$job")" "$(run "$job")"
done
is 'five tasks count under a mutex, and without' 500050005000100 "$(counts)"
has 'nothing has failed' 'failures=0$' "$(status 'carved errand')"

is 'an overrun is stopped' "$EIO" "$(run overrun)"
has 'and logged' 'channel failure at moved_overrun\+0x.* not given the memory' "$(dmesg)"
is 'before the damage' 0 "$(run damage)"
is 'a null pointer fails its call' $EIO "$(run null)"
has 'and is logged' 'channel failure at moved_null\+0x.* null' "$(dmesg)"
is 'its mutex is free again' 0 "$(run count)"
is 'a call under a spinlock fails' $EIO "$(run atomic)"
has 'and is logged' 'channel failure at moved_nest\+0x.* atomic context' "$(dmesg)"

is 'a crash fails its call' $EIO "$(run divide)"
has 'and is logged' 'the program has crashed; the call of moved_divide' "$(dmesg)"
start
is 'a new program takes over' "$(cat /tmp/nest)" "$(run nest)"

run slow >/tmp/slow &
until [ "$(cat $PARAMETERS/steps)" = 1 ]; do usleep 10000; done
stop
start
wait
is 'it also resumes a call, and does nothing twice' 12 "$(cat /tmp/slow)"
has 'which is counted' ' resumed=1 ' "$(status 'carved errand')"

echo 1000 >"$SPLIT/carve_deadline_ms"
is 'work may take longer than the deadline' 3 "$(run toil)"
timeout -s KILL 1 sh -c 'echo poll >/dev/errand' 2>/dev/null
has 'a killed caller gets out of an endless wait' 'its caller was killed' "$(dmesg)"
is 'an endless loop fails its call' $EIO "$(run spin)"
has 'at the deadline' 'not answered in time; the call of moved_spin' "$(dmesg)"
is 'without a program calls fail' $EIO "$(run nest)"
has 'and say so' 'the program is not running' "$(dmesg)"
start
until [ "$(run nest)" != $EIO ]; do usleep 10000; done
killall -STOP errand-user
is 'a stopped program fails its calls' $EIO "$(run nest)"
killall -CONT errand-user
echo 10000 >"$SPLIT/carve_deadline_ms"
is 'and then goes on' "$(cat /tmp/nest)" "$(run nest)"

stop
wrong=$(wrong_messages /carved/descriptor "$(cat $PARAMETERS/private_address)" "$(cat $PARAMETERS/private_function)")
has 'no message reaches other memory or functions' '^[0-9]{2,} sent, 0 served$' "$wrong"
start
is 'which are untouched' 0 "$(run damage)"
echo 'done'
