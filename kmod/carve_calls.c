// SPDX-License-Identifier: GPL-2.0
/* The side of the channel of a task that calls a moved function: it waits, and runs the calls back. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/rculist.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "carving.h"

/* A call that is kept for the next keeps no larger table than this. */
#define KEPT_ROOM 4096
/* How often a call's deadline starts again because another thread has taken it. */
#define MAX_RESTARTS 8

/* No lock: sysfs writes it whole, and each call reads it once. */
unsigned int elfsplit_deadline_ms = 10000;

static void free_call(struct elfsplit_upcall *call)
{
	kvfree(call->grants);
	kvfree(call->log);
	vfree(call->mirror);
	kfree(call);
}

void elfsplit_free_calls(struct elfsplit_carved *carved)
{
	struct elfsplit_upcall *call, *next;

	list_for_each_entry_safe(call, next, &carved->spare, link)
		free_call(call);
}

static struct elfsplit_mirror *new_mirror(void)
{
	unsigned int flags = memalloc_noio_save();
	/* Like a task's stack it lies in vmalloc's space, after a guard page. */
	struct elfsplit_mirror *mirror = vzalloc(sizeof(*mirror));

	memalloc_noio_restore(flags);
	return mirror;
}

static struct elfsplit_upcall *get_call(struct elfsplit_carved *carved)
{
	struct elfsplit_upcall *call;

	spin_lock(&carved->lock);
	call = list_first_entry_or_null(&carved->spare, struct elfsplit_upcall, link);
	if (call)
		list_del(&call->link);
	spin_unlock(&carved->lock);
	if (call)
		return call;
	call = kzalloc(sizeof(*call), GFP_NOIO);
	if (call) {
		call->carved = carved;
		mutex_init(&call->mutex);
		init_waitqueue_head(&call->queue);
	}
	return call;
}

static void put_call(struct elfsplit_upcall *call)
{
	struct elfsplit_carved *carved = call->carved;

	/* A list or a timer may still lead into the stack of a failed call, and from there to the task. */
	if (unlikely(call->failure) && call->has_shared_stack) {
		get_task_struct(current);
		call->mirror = NULL;
	}
	if (unlikely(call->log_room > KEPT_ROOM || call->grant_room > KEPT_ROOM)) {
		kvfree(xchg(&call->log, NULL));
		kvfree(xchg(&call->grants, NULL));
		call->log_room = 0;
		call->grant_room = 0;
	}
	elfsplit_charge(call, call->since);
	spin_lock(&carved->lock);
	carved->upcalls++;
	carved->downcalls += call->downcalls;
	carved->accesses += call->accesses;
	carved->cost_ns += call->cost_ns;
	list_add(&call->link, &carved->spare);
	spin_unlock(&carved->lock);
}

static int prepare(struct elfsplit_upcall *call, u32 index, const struct elfsplit_upcall_frame *frame)
{
	const struct elfsplit_moved *function = &call->carved->functions[index];
	struct elfsplit_message *first = &call->first;
	unsigned int i;
	int err = 0;

	call->caller = current;
	call->caller_sp = (unsigned long)frame->arguments;
	call->function = index;
	*first = (struct elfsplit_message){
		.value = index, .task = (u64)current, .preempt_count = PREEMPT_ENABLED,
		.cpu = raw_smp_processor_id(), .node = numa_node_id(), .canary = call->carved->canary,
	};
	for (i = 0; i < function->registers; i++) {
		first->registers[i] = frame->registers[i];
		err = err ?: elfsplit_grant(call, ELFSPLIT_FROM_ARGUMENT(index, i), first->registers[i]);
	}
	for (i = 0; i < function->words; i++) {
		/* Of a variadic function it takes more than there may be. */
		if (get_kernel_nofault(call->arguments[i], &frame->arguments[i]))
			call->arguments[i] = 0;
		err = err ?: elfsplit_grant(call, ELFSPLIT_FROM_FRAME, call->arguments[i]);
	}
	elfsplit_hold_arguments(call, function->hold);
	if (unlikely(!call->mirror)) {
		call->mirror = new_mirror();
		/* Like a thread it serves all later calls, and counts towards none. */
		call->since = elfsplit_read_meter();
	}
	if (!call->mirror)
		return elfsplit_refuse(call, "memory is short", 0);
	return err ?: elfsplit_grant(call, ELFSPLIT_FROM_TASK, (unsigned long)current);
}

/* For a call that has no thread. The caller holds the lock. */
void elfsplit_queue_again(struct elfsplit_upcall *call)
{
	if (call->has_lost_log)
		elfsplit_refuse(call, "the program has ended, and the call was too long to resume", 0);
	if (call->failure) {
		smp_store_release(&call->stage, ELFSPLIT_ENDED);
		wake_up(&call->queue);
		return;
	}
	call->log_position = 0;
	WRITE_ONCE(call->stage, ELFSPLIT_QUEUED);
	list_add_tail(&call->link, &call->carved->queued);
	wake_up_interruptible_sync(&call->carved->idle_threads);
}

static bool is_callers_turn(struct elfsplit_upcall *call)
{
	/* Pairs with each store of these stages. */
	return smp_load_acquire(&call->stage) >= ELFSPLIT_ASKED;
}

/* The scheduler would let a task that has slept spin for milliseconds before the program gets its CPU. */
static noinline long give_way(struct elfsplit_upcall *call, unsigned long end)
{
	int nice = task_nice(current);

	set_user_nice(current, MAX_NICE);
	while (!is_callers_turn(call) && time_before(jiffies, end)) {
		set_tsk_need_resched(current);
		set_preempt_need_resched();
		cond_resched();
		cpu_relax();
	}
	if (task_nice(current) == MAX_NICE)
		set_user_nice(current, nice);
	return max_t(long, end - jiffies, is_callers_turn(call));
}

/*
 * Returns the time that is left. Moved code may have set the task's state in order to sleep later, and a
 * sleep here would lose a wake-up that is meant for that. Then the task only lets others run.
 */
static long await_turn(struct elfsplit_upcall *call, long left)
{
	if (unlikely(!task_is_running(current)))
		return give_way(call, jiffies + left);
	return __wait_event_idle_timeout(call->queue, is_callers_turn(call), left);
}

/*
 * Without a result, a function cannot tell its caller that the work is not done. Nor can anything
 * keep a module that is being unloaded. Both wait for a program, however long that takes.
 */
static bool cannot_fail(const struct elfsplit_upcall *call)
{
	const struct module *module = call->carved->module;

	return !call->carved->functions[call->function].result_size || (module && module->state == MODULE_STATE_GOING);
}

/* No program comes back once the machine halts. */
static bool awaits_program(const struct elfsplit_upcall *call)
{
	return cannot_fail(call) && system_state <= SYSTEM_RUNNING;
}

/* The deadline has passed. Returns whether the call goes on all the same. */
static bool outlasts_deadline(struct elfsplit_upcall *call)
{
	struct elfsplit_carved *carved = call->carved;
	bool goes_on = true;

	__set_current_state(TASK_RUNNING);
	while (!mutex_trylock(&call->mutex)) {
		if (elfsplit_has_dead_thread(call)) {
			elfsplit_refuse(call, "a function that it calls has had an oops", 0);
			break;
		}
		schedule_timeout_idle(1);
	}
	spin_lock(&carved->lock);
	if (!is_callers_turn(call) && (call->failure || elfsplit_kill_if_running(call) || !awaits_program(call))) {
		elfsplit_refuse(call, carved->threads ? "the program has not answered in time" : "the program is not running", 0);
		if (call->stage == ELFSPLIT_QUEUED)
			list_del(&call->link);
		elfsplit_dismiss_thread(call);
		call->stage = ELFSPLIT_ENDED;
		goes_on = false;
	}
	spin_unlock(&carved->lock);
	mutex_unlock(&call->mutex);
	return goes_on;
}

static void count_waiting(struct elfsplit_carved *carved, int change)
{
	spin_lock(&carved->lock);
	carved->waiting += change;
	spin_unlock(&carved->lock);
}

static void converse(struct elfsplit_upcall *call)
{
	long deadline = msecs_to_jiffies(READ_ONCE(elfsplit_deadline_ms)) + 1, left = deadline;
	struct elfsplit_carved *carved = call->carved;
	unsigned long taken_at = 0, killed_at = 0;
	unsigned int restarts = 0;
	bool is_late = false;

	spin_lock(&carved->lock);
	/* A program that has been away for a whole deadline gets no other. */
	if (unlikely(!carved->threads))
		left = max_t(long, carved->absent_since + deadline - jiffies, 0);
	elfsplit_queue_again(call);
	spin_unlock(&carved->lock);
	for (;;) {
		left = await_turn(call, left);
		/* A thread that has come late is not taken to hang. */
		if (unlikely(!left) && taken_at != READ_ONCE(call->taken_at) && restarts++ < MAX_RESTARTS) {
			taken_at = READ_ONCE(call->taken_at);
			left = max_t(long, taken_at + deadline - jiffies, 1);
			continue;
		}
		if (unlikely(!left)) {
			if (!outlasts_deadline(call))
				break;
			left = deadline;
			if (is_late || is_callers_turn(call))
				continue;
			pr_warn_ratelimited("%ps cannot fail, and waits for %s-user\n", elfsplit_stub_of(carved, call->function), carved->name);
			count_waiting(carved, 1);
			is_late = true;
			continue;
		}
		if (call->stage == ELFSPLIT_ENDED)
			break;
		call->downcalls++;
		/* Long work is no hang. A caller that is killed gets out of an endless loop of calls. */
		left = deadline;
		if (unlikely(fatal_signal_pending(current)) && !cannot_fail(call)) {
			killed_at = killed_at ?: jiffies;
			if (time_after(jiffies, killed_at + deadline))
				elfsplit_refuse(call, "its caller was killed, and it has not returned in time", 0);
		}
		if (call->failure || elfsplit_serve_request(call))
			call->failed_site = &carved->sites[call->request.site];
		spin_lock(&carved->lock);
		elfsplit_answer_thread(call);
		spin_unlock(&carved->lock);
	}
	if (is_late)
		count_waiting(carved, -1);
}

/* Apart, so that a call which succeeds takes little stack. */
static noinline void report(struct elfsplit_carved *carved, u32 function, const struct elfsplit_site *site,
			    const char *cause, unsigned long address)
{
	static DEFINE_RATELIMIT_STATE(limit, HZ, 20);
	char inner[128], outer[128], where[32] = "";

	atomic_long_inc(&carved->failures);
	if (!__ratelimit(&limit))
		return;
	/* Each without the module's name, which follows a space. */
	snprintf(inner, sizeof(inner), "%ps", elfsplit_stub_of(carved, site ? site->function : function));
	snprintf(outer, sizeof(outer), "%ps", elfsplit_stub_of(carved, function));
	*strchrnul(inner, ' ') = *strchrnul(outer, ' ') = 0;
	if (address)
		snprintf(where, sizeof(where), " (%p)", (void *)address);
	pr_err("channel failure at %s+%#x [%s]: %s%s; the call of %s fails (%s, pid %d)\n", inner,
	       site ? site->offset : 0, carved->name, cause, where, outer, current->comm, task_pid_nr(current));
}

/* The kernel may keep pointers into the module that nothing will take back, so it must stay. */
static void keep_module(struct elfsplit_carved *carved, bool may_end_task)
{
	struct module *module = carved->module;

	if (!module)
		return;
	if (module->state != MODULE_STATE_GOING && !atomic_xchg(&carved->is_pinned, 1))
		__module_get(module);
	/* No reference stops a load that fails, or an unload that has begun. */
	if (module->state != MODULE_STATE_LIVE && may_end_task && !(current->flags & PF_KTHREAD))
		elfsplit_make_task_dead(SIGKILL);
}

/* Returns whether it has succeeded, and then has the results in the frame. */
bool elfsplit_call_program(struct elfsplit_carved *carved, u32 index, struct elfsplit_upcall_frame *frame)
{
	const struct elfsplit_moved *function = &carved->functions[index];
	bool may_sleep = !preempt_count() && !irqs_disabled() && !rcu_preempt_depth(), has_succeeded, must_stay;
	u64 start = may_sleep ? elfsplit_read_meter() : 0;
	struct elfsplit_upcall *call = may_sleep ? get_call(carved) : NULL;

	if (unlikely(!call)) {
		report(carved, index, NULL, may_sleep ? "memory is short" : "it is called in atomic context", 0);
		if (!function->result_size)
			keep_module(carved, false);
		return false;
	}
	memset(&call->fresh, 0, sizeof(call->fresh));
	call->since = start;
	if (!prepare(call, index, frame))
		converse(call);

	has_succeeded = !call->failure;
	must_stay = !has_succeeded && (call->has_lent_module || cannot_fail(call));
	if (unlikely(!has_succeeded)) {
		__set_current_state(TASK_RUNNING);
		report(carved, index, call->failed_site, call->failure, call->failed_address);
		elfsplit_release_holds(call);
	} else if (elfsplit_result_size(function)) {
		frame->registers[ELFSPLIT_RAX] = call->request.registers[ELFSPLIT_RAX];
		if (elfsplit_result_size(function) > 8)
			frame->registers[ELFSPLIT_RDX] = call->request.registers[ELFSPLIT_RDX];
	}
	put_call(call);
	if (unlikely(must_stay))
		keep_module(carved, true);
	return has_succeeded;
}

void elfsplit_upcall(struct elfsplit_upcall_frame *frame)
{
	struct elfsplit_carved *carved, *own = NULL;
	unsigned long offset = 0;

	rcu_read_lock();
	list_for_each_entry_rcu(carved, &elfsplit_carved_modules, link) {
		offset = (const void *)frame->function - carved->original;
		if (offset < carved->carving->size) {
			own = carved;
			break;
		}
	}
	rcu_read_unlock();
	/* It stays as long as its module runs. */
	if (!own || !elfsplit_call_program(own, (const struct elfsplit_moved *)((void *)own->carving + offset) - own->functions, frame))
		frame->registers[ELFSPLIT_RAX] = frame->function->fails;
}
