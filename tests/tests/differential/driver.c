// SPDX-License-Identifier: GPL-2.0
/* Runs each build of the programs as it loads, and shows their results as parameters. */

#include <linux/module.h>

#define FOR_EACH_BUILD(action) action(gcc_0) action(gcc_2) action(gcc_s) action(clang_0) action(clang_2) action(clang_s)

#define DECLARE(build)			\
	void run_##build(u32 *results);	\
	static u32 build[PROGRAMS];	\
	module_param_array(build, uint, NULL, 0444);
#define RUN(build) run_##build(build);

FOR_EACH_BUILD(DECLARE)

static int __init start(void)
{
	FOR_EACH_BUILD(RUN)
	return 0;
}

static void __exit stop(void)
{
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("Random programs");
MODULE_LICENSE("GPL");
