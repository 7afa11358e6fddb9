# shellcheck shell=dash
# Offers one split module, signed in four ways, to a kernel that enforces signatures.

for form in unsigned foreign altered; do
	has "the $form module is refused" 'Key was rejected' "$(insmod /$form.ko 2>&1)"
done
lacks 'none of them is loaded' '^where ' "$(cat /proc/modules)"

is 'the signed module loads' '' "$(insmod /signed.ko 2>&1)"
is 'it runs' base "$(cat /proc/where/task)"
is 'it runs hardened' hardened "$(sh -c "echo 0 >$SPLIT/harden && cat /proc/where/task")"
echo 'done'
