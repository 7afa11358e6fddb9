# shellcheck shell=dash
# Views of the program calls.c, with the module viewed.c. The host sets GRANULARITY, and calls
# "learning" and then some of the other functions.

PARAMETERS=/sys/module/viewed/parameters
TRACING=/sys/kernel/tracing
CASES=/proc/viewed
ROUTINE="read /dev/viewed read $CASES/locked read $CASES/interrupted read $CASES/text read $CASES/label
	read $CASES/flip socket unix wait /fifo fork exec thread read /dev/viewed"

mkfifo /fifo
exec 5<>/fifo

# outcome COMMAND...: the exit status, the output, and what elfsplit logged.
outcome() {
	dmesg -c >/tmp/log
	("$@" >/tmp/output 2>&1; echo $? >/tmp/status) 2>/dev/null
	echo "$(cat /tmp/status) $(sed s/Killed// /tmp/output | xargs)|$(dmesg | sed -n 's/.*elfsplit: //p')"
}

# These run behind the binding, which is far quicker than to read the view each time.
viewed() {
	outcome /bound "$@"
}

# await_sleeper NAME: until that program waits on the FIFO, or for a long while.
await_sleeper() {
	for _ in $(seq 300); do
		grep -qs pipe_read "/proc/$(pidof "$1")/wchan" && break
		sleep 0.1
	done
}

learn() {
	(await_sleeper calls; printf . >&5) >/dev/null &
	# shellcheck disable=SC2086 # one word for each call
	elfsplit learn -o /a.view --granularity "$GRANULARITY" -- calls $ROUTINE >/tmp/output 2>&1
	tail -n 1 /tmp/output
}

learning() {
	has "the first run" '^run 1: [0-9]{6,} bytes and [0-9]{3,} functions are new' "$(learn)"
	has "runs add up" '^run 2: [0-9]{1,5} bytes? and [0-9]{1,3} functions? are new' "$(learn)"
	cp /usr/local/bin/calls /bound
	is "binding" "0 |" "$(outcome elfsplit bind --view /a.view /bound)"
	(await_sleeper bound; printf . >&5) >/dev/null &
	# shellcheck disable=SC2086
	is "what was learned runs" "0 10 unlocked fired masked whole whole off flipped .10|" "$(viewed $ROUTINE)"
	is "others have the whole text" "whole whole whole" "$(cat $CASES/text)"
}

stops() {
	earlier=$(status 'view violations')
	has "a system call outside the view" \
		'^137 \|view violation at __x64_sys_mkdir\+0x0/.* masked in a.view; the call fails .*\(bound, pid' \
		"$(outcome elfsplit run --view /a.view -- /bound mkdir /made)"
	is "has no effect" absent "$(ls -d /made 2>/dev/null || echo absent)"
	is "its neighbour makes it" "0 | /made" "$(outcome calls mkdir /made) $(ls -d /made)"
	for place in fork thread exec "fork exec thread"; do
		# shellcheck disable=SC2086
		has "the view holds after $place" '^137 \|view violation at __x64_sys_mkdir' \
			"$(viewed $place mkdir /other)"
	done
	has "another family of sockets" '^137 \|view violation at packet_create\+0x0/.*the call fails' \
		"$(viewed socket packet)"

	echo 1 >$PARAMETERS/is_unusual
	has "masked code under locks" '^137 \|view violation at (viewed_rare|locked).*\[viewed\].*when its call has finished' \
		"$(viewed read $CASES/locked read /dev/viewed)"
	is "leaves them free" unlocked "$(cat $CASES/locked)"
	before=$(cat $PARAMETERS/rare_calls)
	is "masked code in an interrupt runs" "0 fired|" "$(viewed read $CASES/interrupted)"
	is "once" $((before + 1)) "$(cat $PARAMETERS/rare_calls)"
	echo 0 >$PARAMETERS/is_unusual
	is "the status counts" $((earlier + 7)) "$(status 'view violations')"
}

# In a view that has the system call, and not this driver's part of it.
the_bug() {
	elfsplit learn -o /b.view --granularity "$GRANULARITY" -- \
		calls read /dev/viewed ioctl /dev/elfsplit-calibrate 0 >/dev/null 2>&1
	has "the buggy ioctl is stopped" '^137 \|view violation at viewed_ioctl\+0x0/.*\[viewed\].*the call fails' \
		"$(outcome elfsplit run --view /b.view -- calls ioctl /dev/viewed 4)"
	is "before its damage" 10 "$(cat /dev/viewed)"
	is "which it does without a view" "0 99|" "$(outcome calls ioctl /dev/viewed 4 read /dev/viewed)"
	rmmod viewed
	modprobe viewed
}

audits() {
	cp /a.view /c.view
	is "inspect: masked" "__x64_sys_mkdir in vmlinux: masked" "$(elfsplit inspect /c.view --function __x64_sys_mkdir)"
	has "an audit logs and allows" '^0 elfsplit: run 3: .* are new.*\|view violation at __x64_sys_mkdir.*allowed' \
		"$(outcome elfsplit run --view /c.view --audit --grow -- calls mkdir /audited)"
	is "the call has its effect" /audited "$(ls -d /audited)"
	is "the view has grown" "0 |" "$(outcome elfsplit run --view /c.view -- calls mkdir /allowed)"
	has "inspect: reachable" ": reachable" "$(elfsplit inspect /c.view --function __x64_sys_mkdir)"
	report=$(elfsplit inspect /c.view)
	has "by subsystem" ' 100\.0% +0 of [0-9]+  drivers/acpi$' "$report"
	has "by module" ' [1-9][0-9]\.[0-9]% +[1-9][0-9]* of [0-9]+  viewed$' "$report"
}

refusals() {
	sed 's/"build_id":"..../"build_id":"0000/' /a.view >/other.view
	has "another kernel's view" '^1 elfsplit: /other.view: the view was learned on Linux .*build 0000.*, and this is' \
		"$(outcome elfsplit run --view /other.view -- true)"
	has "another granularity" '^1 elfsplit: /a.view: was learned by' \
		"$(outcome elfsplit learn -o /a.view --granularity syscall -- true)"
	has "not root" '^1 .*only root may use views' "$(outcome as_user 1000 1000 elfsplit run --view /a.view -- true)"
	has "no way out of a view" 'only root may use views, from outside any view' \
		"$(elfsplit run --view /a.view --audit -- elfsplit bind --remove /bound 2>&1)"
	has "a daemon" '^0 run 1: .* sh has left processes running' \
		"$(outcome elfsplit learn -o /d.view -- sh -c 'cat /fifo &')"
	killall cat
	has "a script" '^1 .*not an ELF program' "$(outcome elfsplit bind --view /a.view /init)"
}

# Each change is made while a process waits in the view, and is then met by it.
patches() {
	await() {
		/bound wait /fifo "$@" >/tmp/waited &
		await_sleeper bound
	}
	meet() {
		printf . >&5
		wait $!
		echo "$? $(xargs </tmp/waited)" >/tmp/met
	}
	await read $CASES/label
	cat $CASES/turn_on
	meet
	is "a jump label" "0 .on" "$(cat /tmp/met)"

	await read /dev/viewed
	echo 'p:probed viewed_read' >$TRACING/kprobe_events
	echo 'r:returned vfs_read' >>$TRACING/kprobe_events
	for offset in 5 9 10 11 12 13 14 15 16; do
		echo "p:inner_$offset ksys_read+$offset" 2>/dev/null >>$TRACING/kprobe_events
	done
	echo 1 >$TRACING/events/kprobes/enable
	echo 1 >$TRACING/events/raw_syscalls/sys_enter/enable
	echo 1 >$TRACING/events/kmem/kmalloc/enable
	sleep 1
	meet
	is "kprobes and tracepoints" "0 .10" "$(cat /tmp/met)"
	echo 0 >$TRACING/events/enable
	grep bound- $TRACING/trace >/tmp/trace
	for event in probed returned 'inner_1[0-9]' sys_enter; do
		has "$event fires in the view" " $event: " "$(cat /tmp/trace)"
	done
	echo >$TRACING/kprobe_events

	await read /dev/viewed
	echo 'viewed_* *sys_read vfs_* ksys_* handle_softirqs pgd_alloc' >$TRACING/set_ftrace_filter
	echo function >$TRACING/current_tracer
	meet
	is "ftrace" "0 .10" "$(cat /tmp/met)"
	has "traces the view" 'bound-.* viewed_read <-' "$(cat $TRACING/trace)"
	echo function_graph >$TRACING/current_tracer
	is "the graph tracer" "0 10|" "$(viewed fork read /dev/viewed)"
	echo nop >$TRACING/current_tracer
	has "a BPF program from a view, on masked code" '^0 run 1: .*\|$' \
		"$(outcome elfsplit learn -o /f.view -- fexit do_mkdirat mkdir /traced)"
	is "and all is as before" "0 10|" "$(viewed read /dev/viewed)"
}

modules() {
	rmmod viewed
	modprobe dummy
	modprobe viewed
	is "a module that came later is masked" "0 10 masked whole whole|" "$(viewed read /dev/viewed read $CASES/text)"
	rmmod viewed dummy
	elfsplit learn -o /m.view --granularity "$GRANULARITY" -- \
		sh -c 'modprobe viewed; cat /dev/viewed; rmmod viewed' >/tmp/output
	has "a process in a view loads and unloads one" '^10 run 1' "$(xargs </tmp/output)"
	lacks "as if from outside" "Invalid padding" "$(dmesg)"
	has "which is learned too" ' [1-9][0-9]* +[0-9.]+% .* viewed$' "$(elfsplit inspect /m.view)"
	modprobe viewed
}

# On four CPUs. One in a view meets masked code in its turn to print, while others wait in their NMIs.
backtraces() {
	cat >/spin <<-'END'
		while [ ! -e /stop ]; do :; done
	END
	# The view needs the code before that turn: NMIs, which unmasking sends, and a backtrace without one.
	cat >/prepare <<-'END'
		taskset -c 1 sh /spin &
		sleep 1
		taskset -c 0 sh -c 'mkdir /new; cat /proc/meminfo /proc/stat'
		kill $!
		wait
		taskset -c 1 sh -c 'echo l >/proc/sysrq-trigger; touch /ready; . /spin'
	END
	for cpu in 2 3; do taskset -c $cpu sh /spin & done
	elfsplit learn -o /n.view -- sh /prepare >/dev/null 2>&1 &
	until [ -e /ready ] || ! kill -0 $!; do sleep 0.2; done
	sleep 1
	dmesg -c >/tmp/log
	taskset -c 0 sh -c 'echo l >/proc/sysrq-trigger'
	is "each CPU prints its backtrace" 4 "$(dmesg | grep -c 'NMI backtrace for cpu')"
	touch /stop
	wait
}

# many_stops COUNT: half of them at a system call's entry, and half under locks.
many_stops() {
	before=$(status 'view violations')
	mkdir /load
	(while [ -d /load ]; do ping -q -c 20 -A 127.0.0.1; cat $CASES/flip $CASES/locked; done >/dev/null) &
	(while [ -d /load ]; do /bound fork exec read /dev/viewed || echo failed; done >/tmp/neighbour) &
	echo 1 >$PARAMETERS/is_unusual
	for _ in $(seq $(($1 / 2))); do
		/bound mkdir /never
		echo $?
		/bound read $CASES/locked
		echo $?
	done >/tmp/statuses 2>/dev/null
	echo 0 >$PARAMETERS/is_unusual
	rmdir /load
	wait
	is "all are killed" "$1 137" "$(sort /tmp/statuses | uniq -c | xargs)"
	is "and counted" $((before + $1)) "$(status 'view violations')"
	is "with no effect" absent "$(ls -d /never 2>/dev/null || echo absent)"
	is "their neighbour in the view is well" 10 "$(sort -u /tmp/neighbour)"
}

unloading() {
	has "the status" '^executable bound: view=[0-9]+$' "$(cat "$SPLIT/status")"
	is "unbinding" "0 | whole whole whole" "$(outcome elfsplit bind --remove /bound) $(/bound read $CASES/text)"
	for _ in $(seq 100); do
		rmmod elfsplit 2>/dev/null && break
		sleep 0.2
	done
	lacks "elfsplit.ko unloads when no view is left" ^elfsplit "$(cat /proc/modules)"
	is "and the kernel goes on patching" flipped "$(cat $CASES/flip)"
}
