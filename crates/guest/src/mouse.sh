#!/bin/sh
# mouse move DX DY, mouse press BUTTON, mouse release BUTTON: asks the host for that event.

echo "mouse $*" >/dev/ttyS3
