# shellcheck shell=dash
# Records the module "counted". Each profile is printed after a line "== NAME".

show() {
	echo "== $1"
	cat "/tmp/$1"
}

has "no companion" "load elfsplit.ko first" "$(elfsplit record -o /tmp/no -- true 2>&1)"
modprobe elfsplit
has "no module" "no instrumented module" "$(elfsplit record -o /tmp/no -- true 2>&1)"

# Four tasks on two CPUs, over two lives of the module.
# shellcheck disable=SC2016
summary=$(elfsplit record -o /tmp/lives -- sh -ec 'for life in 1 2; do
	modprobe counted
	for task in 1 2 3 4; do echo 1000 >/proc/counted & done
	wait
	rmmod counted
done')
has "coverage" "^functions reached: [0-9]+ of [0-9]+ \(100%\)" "$summary"
has "cut walks" "^walks that ended at a limit: 8$|without bytes" "$summary"

# Nothing counts between recordings, and each starts from zero.
modprobe counted
echo 7 >/proc/counted
elfsplit record -o /tmp/first -- sh -c 'echo 5 >/proc/counted' >/dev/null
echo 7 >/proc/counted
failed=$(elfsplit record -o /tmp/second -- sh -c 'echo 3 >/proc/counted; exit 9' 2>&1)
is "a failed workload" 1 $?
has "its status" "exit status: 9; the profile holds" "$failed"

has "two at once" "another recording" "$(elfsplit record -o /tmp/no -- elfsplit record -o /tmp/no -- true 2>&1)"
has "a user" "only root" "$(as_user 1000 1000 elfsplit record -o /tmp/user -- true 2>&1)"
has "a wrong name" "not among the instrumented modules: counted" "$(elfsplit record -o /tmp/no --module x -- true 2>&1)"
has "a wrong output" "cannot write" "$(elfsplit record -o /proc/no -- touch /tmp/ran 2>&1)"
is "no workload then" no "$([ -e /tmp/ran ] || echo no)"

# shellcheck disable=SC2016
elfsplit record -o /tmp/killed -- sh -c 'kill -KILL $PPID' 2>/dev/null
# shellcheck disable=SC2016
elfsplit record -o /tmp/stopped -- sh -c 'echo 2 >/proc/counted; kill -INT $PPID' >/dev/null
is "after a kill, and with Ctrl-C" 0 $?
rmmod counted elfsplit
echo "done"

for profile in lives second stopped; do show $profile; done
