# shellcheck shell=dash
# The split module with nothing bound: every bug takes its course. The last one ends the guest.

if on_mips; then
	# Unsplit functions start with their prologue, and user memory would run like any other.
	harmless="inside_split inside_by_tail_call" harmful="null_pointer data_pointer"
	fatal=frame_over_stack_end
else
	harmless="inside_split inside_unsplit inside_core inside_by_tail_call"
	harmful="user_pointer data_pointer" fatal=recursion
	is "stale moved stack" "base stale" "$(cat /proc/shapes/moved_stack)"
fi

is "stale stack" "stale stale stale" "$(cat /proc/bugs/stale)"
for case in $harmless; do
	is "$case is called" called "$(cat "/proc/bugs/$case")"
done
for case in $harmful; do
	dmesg -c >/dev/null
	cat "/proc/bugs/$case"
	has "$case is called, and the kernel oopses" "Oops|in kernel code" "$(dmesg)"
done
is "no violation" "0 0" "$(status 'stack-check violations') $(status 'fptr violations')"
echo "done"
sleep 1
cat "/proc/bugs/$fatal"
