# shellcheck shell=dash
# The split module with nothing bound: every bug takes its course. The last one ends the guest.

is "stale stack" "stale stale stale" "$(cat /proc/bugs/stale)"
is "stale moved stack" "base stale" "$(cat /proc/shapes/moved_stack)"
for case in inside_split inside_unsplit inside_core inside_by_tail_call; do
	is "$case is called" called "$(cat /proc/bugs/$case)"
done
for case in user_pointer data_pointer; do
	dmesg -c >/dev/null
	cat /proc/bugs/$case
	has "$case is called, and the kernel oopses" "Oops" "$(dmesg)"
done
is "no violation" "0 0" "$(status 'stack-check violations') $(status 'fptr violations')"
echo "done"
sleep 1
cat /proc/bugs/recursion
