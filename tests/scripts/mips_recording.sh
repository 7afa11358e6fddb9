# shellcheck shell=dash
# Records the load of an instrumented module, and prints what the device gives as bytes in hexadecimal.

modprobe elfsplit
exec 3</dev/elfsplit-record
modprobe registers
cat /proc/registers/results
od -An -v -tx1 <&3
