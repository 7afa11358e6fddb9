# shellcheck shell=dash
# modules/tenant in audit mode, whose two forms the host puts in /compiled and /interpreted.

# With one principal, pages have one record, and the quickest ways are taken.
for form in compiled interpreted; do
	for principals in 1 3; do
		for trespasses in 0 1; do
			insmod /$form/tenant.ko principals=$principals trespasses=$trespasses
			tried=$(cat /sys/module/tenant/parameters/tried)
			case="$form, $principals principals, trespasses=$trespasses"
			has "$case: thousands are tried" '^[0-9]{4,}$' "$tried"
			has "$case: the runtime agrees" "violations=$((tried * trespasses))\$" "$(status 'isolated tenant')"
			rmmod tenant
		done
	done
done
echo 'done'
