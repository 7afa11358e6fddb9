# shellcheck shell=dash disable=SC2154
# Random input for elfsplit.ko, from several processes at once. The host sets $ROUNDS, and judges the log.
BOTH='[1-9][0-9]* accepted, [1-9][0-9]* refused'

chmod 666 /dev/elfsplit-*
su user -c "scramble 1 $ROUNDS" >/tmp/user &
scramble 2 "$ROUNDS" >/tmp/root &
scramble 3 "$ROUNDS" >/dev/null &
wait
cat /tmp/user /tmp/root >&2
for interface in files views calibration recording; do
	has "root reaches $interface" "^$interface: $BOTH" "$(cat /tmp/root)"
done
is 'a user reaches no device, even one that anyone may open' 3 "$(grep -Ec '^(views|calibration|recording): 0 accepted' /tmp/user)"

echo 0 >"$SPLIT/hdn_all"
echo 10000 >"$SPLIT/carve_deadline_ms"
insmod /carved/errand.ko
(while :; do echo nest >/dev/errand; done) 2>/dev/null &
has 'root reaches the channel' "^channel: $BOTH" "$(scramble 4 $((ROUNDS * 50)) /carved/descriptor)"
has 'a user does not' '^channel: 0 accepted' "$(su user -c 'scramble 5 100 /carved/descriptor')"
kill $!
/carved/errand-user &
is 'the real program then works' yes "$(echo nest >/dev/errand && echo yes)"
echo 'done'
