// SPDX-License-Identifier: GPL-2.0
/* The companion of modules that elfsplit has rewritten: loading and unloading. */

#include "carving.h"
#include "views.h"

DEFINE_MUTEX(elfsplit_mutex);

static int __init elfsplit_init(void)
{
	int err = elfsplit_symbols_init() ?: elfsplit_gate_init();

	if (err)
		return err;
	elfsplit_forget_targets();
	err = elfsplit_checks_init();
	if (err)
		goto exit_gate;
	err = elfsplit_modules_init();
	if (err)
		goto exit_checks;
	err = elfsplit_process_init();
	if (err)
		goto exit_modules;
	err = misc_register(&elfsplit_calibrate_device);
	if (err)
		goto exit_process;
	err = misc_register(&elfsplit_record_device);
	if (err)
		goto exit_calibrate;
	err = elfsplit_views_init();
	if (err)
		goto exit_record;
	err = elfsplit_carving_init();
	if (err)
		goto exit_views;
	err = elfsplit_sysfs_init();
	if (err)
		goto exit_carving;
	return 0;

exit_carving:
	elfsplit_carving_exit();
exit_views:
	elfsplit_views_exit();
exit_record:
	misc_deregister(&elfsplit_record_device);
exit_calibrate:
	misc_deregister(&elfsplit_calibrate_device);
exit_process:
	elfsplit_process_exit();
exit_modules:
	elfsplit_modules_exit();
exit_checks:
	elfsplit_checks_exit();
exit_gate:
	elfsplit_gate_exit();
	return err;
}

static void __exit elfsplit_exit(void)
{
	elfsplit_sysfs_exit();
	elfsplit_carving_exit();
	elfsplit_views_exit();
	misc_deregister(&elfsplit_record_device);
	misc_deregister(&elfsplit_calibrate_device);
	elfsplit_process_exit();
	elfsplit_modules_exit();
	elfsplit_checks_exit();
	elfsplit_gate_exit();
}

module_init(elfsplit_init);
module_exit(elfsplit_exit);

MODULE_DESCRIPTION("The companion of modules that elfsplit has rewritten");
MODULE_LICENSE("GPL");
