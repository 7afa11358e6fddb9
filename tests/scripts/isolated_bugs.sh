# shellcheck shell=dash
# The bugs of modules/careless, whose three forms the host puts in /enforce, /audit and /stock.

# Each with the check that stops it.
BUGS='credentials:write off-by-one:write string:write atomic:write bit:write vector:write
	after-free:write foreign-pointer:contract other-instance:write wrong-change:contract
	handed-pointer:call stored-pointer:call foreign-call:call'
KILLED=137

# Descriptor 3 is then a session, and 4 a newer one.
load() {
	insmod "$1/careless.ko"
	exec 3>/dev/careless 4>/dev/careless
}

unload() {
	exec 3>&- 4>&-
	killall -q sleep
	until rmmod careless 2>/dev/null; do usleep 50000; done
}

# Prints the exit status of a process that runs a bug. A file of its own keeps its credentials.
run() {
	dmesg -c >/dev/null
	if [ "$1" = credentials ]; then
		sh -c 'exec 3>/dev/careless; sleep 1000 >/dev/null & echo credentials >&3'
	else
		sh -c "echo $1 >&3"
	fi 2>/dev/null
	echo $?
}

damage() {
	if { echo "$1?" >&3; } 2>/dev/null; then echo none; else echo damaged; fi
}

load /enforce
is 'careful code runs' '0 none' "$(run careful) $(damage careful)"
is 'with no violation' 'mode=enforce instances=2 violations=0' "$(status 'isolated careless')"
for entry in $BUGS; do
	bug=${entry%:*}
	is "$bug is stopped before the damage" "$KILLED none" "$(run "$bug") $(damage "$bug")"
	has "$bug is logged" "elfsplit: ${entry#*:} violation at .*\[careless\]" "$(dmesg)"
done
is 'a return address is not written' $KILLED "$(run return-address)"
has 'and that is logged' 'write violation at clear_words\+0x' "$(dmesg)"
is 'a changed one is not used' $KILLED "$(run unchecked-return)"
has 'and that is logged' 'return violation at clear_bits\+0x' "$(dmesg)"
is 'the module still works' 0 "$(run careful)"
has 'and all is counted' 'violations=15$' "$(status 'isolated careless')"
unload
is 'it leaves no capability behind' 0 "$(status 'capability pages')"

load /audit
is 'audit mode allows' '0 damaged' "$(run after-free) $(damage after-free)"
has 'and logs' 'elfsplit: write audit at after_free\+0x' "$(dmesg)"
run after-free >/dev/null
lacks 'each place once' audit "$(dmesg)"
has 'and counts each time' '^mode=audit .* violations=2$' "$(status 'isolated careless')"
unload

load /stock
for entry in $BUGS in-interrupt; do
	bug=${entry%:*}
	is "$bug does its damage unconfined" '0 damaged' "$(run "$bug") $(usleep 100000 && damage "$bug")"
done
unload

load /enforce
run in-interrupt >/dev/null
usleep 300000
has 'an interrupt is stopped' 'write violation at .*\[careless\].*the call fails \(in an interrupt\)' "$(dmesg)"
has 'and disables the module' '^mode=disabled ' "$(status 'isolated careless')"
is 'whose calls then fail' 1 "$(run careful)"
is 'and which stays' 1 "$(exec 3>&- 4>&- && rmmod careless 2>/dev/null; echo $?)"
echo 'done'
