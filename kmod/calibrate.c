// SPDX-License-Identifier: GPL-2.0

#include <linux/miscdevice.h>

#include "elfsplit.h"

static const struct file_operations operations = { .owner = THIS_MODULE };

struct miscdevice elfsplit_calibrate_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "elfsplit-calibrate",
	.fops = &operations,
	.mode = 0600,
};
