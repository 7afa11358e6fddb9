# shellcheck shell=dash
insmod /unfinished.ko 2>/dev/null
has "a module without prologues is refused" "parts is unfinished" "$(dmesg)"

# Each /parts/N-FORM.ko is parts.ko, made in another way from split objects.
for module in /parts/*.ko; do
	if [ -d /proc/parts ]; then
		rmmod parts_user
		rmmod parts
	fi
	form=$(basename "$module" .ko)
	insmod "$module"
	insmod /parts_user.ko
	# In these forms no object stays unsplit.
	plain=base
	case $form in *-whole | *-module) plain=hardened ;; esac

	is "$form: unbound" "base base base strong base base" "$(cat /proc/parts/calls)"
	is "$form: bound" "hardened hardened $plain strong hardened hardened" \
		"$(hardened cat /proc/parts/calls)"
	is "$form: data exists once" 4 "$(cat /proc/parts/count)"
	is "$form: the export's twin" "base hardened" "$(cat /proc/parts_user/calls)"
done

# Last, since the task that ends never leaves its file, and so the module cannot go.
hardened cat /proc/parts/recurse
has "a check stops the other object" "elfsplit: stack-check .*parts_recurse__hdn" "$(dmesg)"
echo "done"
