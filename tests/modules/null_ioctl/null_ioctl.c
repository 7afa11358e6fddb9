// SPDX-License-Identifier: GPL-2.0
/* /dev/null_ioctl does nothing, so that a call of it shows what entering a module costs. */

#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

static long null_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = null_ioctl,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "null_ioctl",
	.fops = &operations,
};

module_misc_device(device);

MODULE_DESCRIPTION("An ioctl that does nothing");
MODULE_LICENSE("GPL");
