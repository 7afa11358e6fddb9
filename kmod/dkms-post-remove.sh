#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# DKMS has taken elfsplit.ko from the kernel $2, whose modules are below $1. The copies that
# `elfsplit upgrades` made cannot load without it, so they go too, unless another version remains.

hook=${1%/lib/modules}/etc/kernel/prerm.d/dkms-elfsplit
if [ -x "$hook" ] && [ -d "$1/$2" ] && [ -z "$(find "$1/$2/" -name 'elfsplit.ko*')" ]; then
	exec "$hook" "$2"
fi
