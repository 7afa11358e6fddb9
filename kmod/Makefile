# SPDX-License-Identifier: GPL-2.0
# make KDIR=/path/to/headers builds elfsplit.ko. Nothing here installs or loads it.

KDIR ?= /lib/modules/$(shell uname -r)/build

modules clean:
	$(MAKE) -C $(KDIR) M=$(CURDIR) $@

.PHONY: modules clean
