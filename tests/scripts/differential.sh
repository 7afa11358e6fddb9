# shellcheck shell=dash disable=SC2154
# The guest's side of tests/differential, which sets $FORMS. Prints the results of each build in each form.
set -eu
SPLIT=/sys/kernel/split

entries() {
	sed -n 's/^hardened entries: //p' $SPLIT/status
}

for form in $FORMS; do
	before=$(entries)
	case $form in hardened*) echo 1 >$SPLIT/hdn_all ;; esac
	case $form in
	*moving) echo 5 >$SPLIT/rerandomize_ms ;;
	instrumented) exec 3</dev/elfsplit-record ;;
	carved)
		chmod +x /programs-user
		echo 1000000 >$SPLIT/carve_deadline_ms
		/programs-user &
		;;
	esac
	insmod "/$form.ko"
	for build in /sys/module/programs/parameters/*; do
		echo "$form ${build##*/} $(cat "$build")"
	done
	case $form in hardened*) [ "$(entries)" -gt "$before" ] ;; esac
	exec 3<&-
	rmmod programs
	echo 0 >$SPLIT/hdn_all
done
