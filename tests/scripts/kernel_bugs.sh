# shellcheck shell=dash
# shellcheck disable=SC2086 # $SPLIT, from expect.sh, is one word
# The core kernel's own checks, both ways. The last case ends the guest.

is "a good callback" "0 called|" "$(try good_callback hardened)"
is "a bad one, unbound" "0 called|" "$(try bad_callback)"
has "a bad one, bound" '^137 \|fptr violation at bsearch__hdn.* middle of a function; the task ends' \
	"$(try bad_callback hardened)"
has "recursion, bound" '^137 \|stack-check violation at bsearch__hdn.*the task ends' \
	"$(try recursion hardened)"

is "a bad tasklet, unbound" "0 called|" "$(try bad_tasklet)"
echo 1 >$SPLIT/hdn_all
has "a bad tasklet, bound" '^0 not called\|fptr violation at tasklet_action.*__hdn.*the call fails' \
	"$(try bad_tasklet)"
echo 0 >$SPLIT/hdn_all
is "violations are counted" "1 2" "$(status 'stack-check violations') $(status 'fptr violations')"
echo "done"
sleep 1
cat /proc/handover/recursion
