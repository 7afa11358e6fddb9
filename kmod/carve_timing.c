// SPDX-License-Identifier: GPL-2.0
/*
 * What the channel costs: a meter for the calls of real modules, and a stand-in for one, with one function,
 * that `elfsplit calibrate` calls.
 */

#include <linux/sched/cputime.h>
#include <linux/slab.h>
#include <linux/static_call.h>
#include <linux/timekeeping.h>

#include "carving.h"

#define BUFFER_SIZE SZ_64K

/* Off by default, as each reading takes the scheduler's lock. */
bool elfsplit_meters_channel;

DEFINE_STATIC_CALL_RET0(elfsplit_runtime_of, task_sched_runtime);

int elfsplit_set_metering(bool on)
{
	void *function = on ? elfsplit_find_function("task_sched_runtime") : NULL;

	if (on && !function)
		return -ENOENT;
	if (on)
		static_call_update(elfsplit_runtime_of, function);
	WRITE_ONCE(elfsplit_meters_channel, on);
	return 0;
}

u64 elfsplit_cpu_time(void)
{
	return static_call(elfsplit_runtime_of)(current);
}

static void do_nothing(void)
{
}

/* The function gets a number that says what to do, and two buffers. Its sites load, copy, and call back. */
static const struct tables {
	struct elfsplit_carving header;
	struct elfsplit_place places[1];
	struct elfsplit_moved functions[1];
	struct elfsplit_site sites[3];
	struct elfsplit_source sources[6];
	u32 operands[4];
} tables = {
	.header = { .place_count = 1, .function_count = 1, .site_count = 3, .source_count = 6, .operand_count = 4 },
	.places = { { (unsigned long)do_nothing, 1 } },
	.functions = { { .registers = 3, .result_size = 4 } },
	.sites = {
		{ .kind = ELFSPLIT_SITE_LOAD, .size = 8 },
		{ .kind = ELFSPLIT_SITE_COPY, .registers = 2 },
		{ .kind = ELFSPLIT_SITE_CALL, .operands = 3 },
	},
	.sources = { { ELFSPLIT_FROM_ARGUMENT(0, 1) }, {}, { ELFSPLIT_FROM_ARGUMENT(0, 2) }, {}, { ELFSPLIT_FROM_PLACE } },
	.operands = { 0, 0, 2, 4 },
};

struct elfsplit_timing {
	struct elfsplit_carved *carved;
	struct tables tables;
	void *buffers[2];
};

void elfsplit_end_timing(struct elfsplit_timing *timing)
{
	if (!IS_ERR_OR_NULL(timing->carved)) {
		mutex_lock(&elfsplit_modules_mutex);
		elfsplit_remove_carved(timing->carved);
		mutex_unlock(&elfsplit_modules_mutex);
	}
	kfree(timing->buffers[0]);
	kfree(timing->buffers[1]);
	kfree(timing);
}

/* A thread can then attach to the name "calibrate:IDENTITY". Returns NULL if it cannot begin. */
struct elfsplit_timing *elfsplit_begin_timing(u64 identity)
{
	struct elfsplit_timing *timing = kzalloc(sizeof(*timing), GFP_KERNEL_ACCOUNT);
	char name[32];

	if (!timing)
		return NULL;
	snprintf(name, sizeof(name), "calibrate:%llu", identity);
	timing->tables = tables;
	timing->tables.header.identity = identity;
	timing->buffers[0] = kzalloc(BUFFER_SIZE, GFP_KERNEL_ACCOUNT);
	timing->buffers[1] = kzalloc(BUFFER_SIZE, GFP_KERNEL_ACCOUNT);
	mutex_lock(&elfsplit_modules_mutex);
	timing->carved = elfsplit_add_carved(name, NULL, &timing->tables.header);
	mutex_unlock(&elfsplit_modules_mutex);
	if (timing->buffers[0] && timing->buffers[1] && !IS_ERR(timing->carved))
		return timing;
	elfsplit_end_timing(timing);
	return NULL;
}

/* The nanoseconds of one call, or an error. */
s64 elfsplit_time_upcall(struct elfsplit_timing *timing, u64 work)
{
	struct elfsplit_upcall_frame frame = { { work, (u64)timing->buffers[0], (u64)timing->buffers[1] } };
	u64 start = ktime_get_ns();

	return elfsplit_call_program(timing->carved, 0, &frame) ? ktime_get_ns() - start : -EIO;
}
