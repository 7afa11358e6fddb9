# shellcheck shell=dash
# Takes the module through each of $MODES in turn, and then unloads everything.

modprobe elfsplit
takes_periods
for mode in $MODES; do
	is_placed_far_away
	has_tight_permissions
	if mode_has rerandomize; then
		moves
		keeps_mappings_for_sleepers
		reports_its_thread
	else
		stays
	fi
	tells_no_address

	period 5
	runs_the_specimens
	uses_facilities
	period 0
	is_traced

	oopses_are_readable
	mode_has rerandomize && stale_addresses_fault
	# Without fresh stacks, see below.
	if mode_has stacks || ! mode_has rerandomize; then overflows; fi
	[ "$mode" = rerandomize,encrypt,stacks ] && sample_addresses
	unloads_under_a_straggler
	echo "time $mode $(cat /proc/uptime)"
done

is "no move has failed" 0 "$(status 'failed moves')"
is "elfsplit.ko counts its page tables right" "$(census tables)" "$(status 'page tables')"
becomes "nothing holds elfsplit.ko" 0 cat /sys/module/elfsplit/refcnt
rmmod elfsplit
is "elfsplit.ko unloads, and leaves nothing" "0 0 0" "$? $(census pages) $(census tables)"

# Nothing leads past a ruined frame to an entry on the task's stack, so that entry stays open.
modprobe elfsplit
mode=rerandomize,encrypt
load nomad
overflows
rmmod nomad
becomes "a module with a lost entry is unmapped" 0 far_pages
has "elfsplit.ko then refuses to go, and does not hang" "in use|unavailable" "$(rmmod elfsplit 2>&1)"
echo "done"
