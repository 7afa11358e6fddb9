// SPDX-License-Identifier: GPL-2.0
/*
 * /dev/elfsplit-carve: the program's side of the channel. Each of its threads opens it once, and runs one
 * call at a time; a nested call takes another thread.
 *
 * The program's memory is read and written with no lock held, so it cannot keep a caller past its deadline.
 * Neither side offers to yield between waking the other and going to sleep, so every call costs alike.
 */

#include <linux/capability.h>
#include <linux/fs.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "carving.h"

#define FIRST_THREADS	4
#define MAX_THREADS	1024

/* The caller holds the module's lock, as for the next two. */
void elfsplit_dismiss_thread(struct elfsplit_upcall *call)
{
	struct elfsplit_server *thread = call->thread;

	if (!thread)
		return;
	call->thread = NULL;
	call->carved->busy_threads--;
	WRITE_ONCE(thread->call, NULL);
	if (thread->task != current)
		wake_up(&thread->queue);
}

/* The caller has served a request. */
void elfsplit_answer_thread(struct elfsplit_upcall *call)
{
	if (call->failure)
		elfsplit_dismiss_thread(call);
	if (!call->thread) {
		elfsplit_queue_again(call);
		return;
	}
	WRITE_ONCE(call->stage, ELFSPLIT_RUNNING);
	/* Pairs with await_answer(). */
	smp_store_release(&call->thread->has_answer, true);
	wake_up_interruptible_sync(&call->thread->queue);
}

/* A thread that runs on and on may never ask again. One that is stopped or frozen can go on later. */
bool elfsplit_kill_if_running(struct elfsplit_upcall *call)
{
	if (!call->thread || !task_is_running(call->thread->task))
		return false;
	send_sig(SIGKILL, call->thread->task, 1);
	return true;
}

/* Once for each thread. The caller holds the module's lock. */
static void count_out(struct elfsplit_server *thread)
{
	struct elfsplit_carved *carved = thread->carved;

	if (thread->has_left)
		return;
	thread->has_left = true;
	carved->is_spawning = false;
	if (!--carved->threads)
		carved->absent_since = jiffies;
}

/* An oops in a function that the thread has called ends it, with the call locked. The rest of its program follows. */
bool elfsplit_has_dead_thread(struct elfsplit_upcall *call)
{
	bool is_dead;

	spin_lock(&call->carved->lock);
	is_dead = call->thread && test_bit(0, &call->thread->is_entered) && call->thread->task->exit_state;
	if (is_dead) {
		/* It has died with a reference to its file, which is therefore never released. */
		count_out(call->thread);
		rcu_read_lock();
		kill_pid(task_tgid(call->thread->task), SIGKILL, 1);
		rcu_read_unlock();
	}
	spin_unlock(&call->carved->lock);
	return is_dead;
}

/* Calls are used again, so it is the thread's only if it still is under the mutex. */
static struct elfsplit_upcall *lock_call(struct elfsplit_server *thread)
{
	struct elfsplit_upcall *call = READ_ONCE(thread->call);

	if (!call)
		return NULL;
	mutex_lock(&call->mutex);
	if (likely(READ_ONCE(thread->call) == call))
		return call;
	mutex_unlock(&call->mutex);
	return NULL;
}

/* Makes it the caller's turn, and unlocks it. */
static void hand_over(struct elfsplit_server *thread, struct elfsplit_upcall *call, enum elfsplit_stage stage)
{
	if (stage == ELFSPLIT_ENDED)
		thread->since = elfsplit_charge(call, thread->since);
	spin_lock(&call->carved->lock);
	thread->has_answer = false;
	thread->awaits_answer = stage == ELFSPLIT_ASKED;
	if (stage == ELFSPLIT_ENDED)
		elfsplit_dismiss_thread(call);
	/* Pairs with is_callers_turn(). */
	smp_store_release(&call->stage, stage);
	spin_unlock(&call->carved->lock);
	mutex_unlock(&call->mutex);
	__wake_up_sync(&call->queue, TASK_NORMAL);
}

/* Unlocks the call. Returns the answer, or ELFSPLIT_START if the call is over. */
static long reply(struct elfsplit_server *thread, struct elfsplit_upcall *call)
{
	struct elfsplit_message *message = &thread->message;
	int answer = elfsplit_next_reply(call, message, thread->stack, &thread->changes_stack);
	u32 first = thread->shared_from;

	if (unlikely(answer < 0)) {
		hand_over(thread, call, ELFSPLIT_ENDED);
		return ELFSPLIT_START;
	}
	mutex_unlock(&call->mutex);
	if (thread->changes_stack && first &&
	    __copy_to_user(u64_to_user_ptr(message->sp), thread->stack + first, (ELFSPLIT_STACK_END - first) * sizeof(u64)))
		return -EFAULT;
	if (elfsplit_has_registers(&thread->carved->sites[message->site]) &&
	    __copy_to_user(thread->own_message->registers, message->registers, sizeof(message->registers)))
		return -EFAULT;
	return __put_user(message->value, &thread->own_message->value) ?: answer;
}

static long await_answer(struct elfsplit_server *thread)
{
	struct elfsplit_upcall *call;

	/* Pairs with elfsplit_answer_thread(). */
	if (__wait_event_interruptible(thread->queue, smp_load_acquire(&thread->has_answer) || !READ_ONCE(thread->call)))
		return -ERESTARTSYS;
	thread->awaits_answer = false;
	call = lock_call(thread);
	return call ? reply(thread, call) : ELFSPLIT_START;
}

static long ask(struct elfsplit_server *thread)
{
	const char *fault = elfsplit_read_request(thread);
	struct elfsplit_upcall *call = lock_call(thread);
	enum elfsplit_stage stage = ELFSPLIT_ENDED;

	if (!call)
		return ELFSPLIT_START;
	if (likely(!fault)) {
		stage = elfsplit_take_request(thread, call);
	} else {
		elfsplit_refuse(call, fault, 0);
		if (thread->message.site < call->carved->carving->site_count)
			call->failed_site = &call->carved->sites[thread->message.site];
	}
	if (stage == ELFSPLIT_RUNNING)
		return reply(thread, call);
	hand_over(thread, call, stage);
	return stage == ELFSPLIT_ASKED ? await_answer(thread) : ELFSPLIT_START;
}

/* One thread is always left for the next call. A program does not say when it has failed to start one. */
static bool needs_thread(const struct elfsplit_carved *carved)
{
	return carved->threads < clamp_t(unsigned int, carved->busy_threads + 2, FIRST_THREADS, MAX_THREADS) &&
	       (!carved->is_spawning || time_after(jiffies, carved->spawning_since + HZ));
}

/* Returns ELFSPLIT_START once the thread has a call. */
static long await_call(struct elfsplit_server *thread)
{
	struct elfsplit_carved *carved = thread->carved;
	struct elfsplit_upcall *call;
	long answer = 0;

	while (!answer) {
		spin_lock(&carved->lock);
		call = list_first_entry_or_null(&carved->queued, struct elfsplit_upcall, link);
		if (carved->is_gone) {
			answer = -ENODEV;
		} else if (needs_thread(carved)) {
			carved->is_spawning = true;
			carved->spawning_since = jiffies;
			answer = ELFSPLIT_SPAWN;
		} else if (call) {
			list_del(&call->link);
			call->thread = thread;
			call->taken_at = jiffies;
			thread->call = call;
			WRITE_ONCE(call->stage, ELFSPLIT_RUNNING);
			carved->busy_threads++;
			carved->resumed += !!call->log_length;
			answer = ELFSPLIT_START;
		}
		spin_unlock(&carved->lock);
		answer = answer ?: __wait_event_interruptible_exclusive(carved->idle_threads,
									!list_empty(&carved->queued) || READ_ONCE(carved->is_gone));
	}
	return answer;
}

static long start(struct elfsplit_server *thread)
{
	u64 arguments = thread->stack_top - ELFSPLIT_CARVED_WORDS * sizeof(u64);
	struct elfsplit_upcall *call = NULL;
	size_t size;

	while (!call) {
		long answer;

		thread->since = thread->since ?: elfsplit_read_meter();
		answer = await_call(thread);
		if (answer != ELFSPLIT_START) {
			/* Starting a thread is no part of a call. */
			thread->since = 0;
			return answer;
		}
		call = lock_call(thread);
	}
	thread->mirror = call->mirror;
	thread->shares_stack = false;
	thread->message = call->first;
	thread->message.stack_distance = (unsigned long)call->mirror->words + ELFSPLIT_STACK_SIZE - thread->stack_top;
	size = thread->carved->functions[call->function].words * sizeof(u64);
	if (size)
		memcpy(thread->stack, call->arguments, size);
	mutex_unlock(&call->mutex);
	if (__copy_to_user(thread->own_message, &thread->message, sizeof(thread->message)) ||
	    (size && __copy_to_user(u64_to_user_ptr(arguments), thread->stack, size)))
		return -EFAULT;
	return ELFSPLIT_START;
}

static long exchange(struct elfsplit_server *thread)
{
	long answer = ELFSPLIT_START;

	/* After a signal, the request has been taken already. */
	if (unlikely(thread->awaits_answer))
		answer = await_answer(thread);
	else if (READ_ONCE(thread->call))
		answer = ask(thread);
	return answer == ELFSPLIT_START ? start(thread) : answer;
}

static long attach(struct elfsplit_server *thread, const void __user *argument)
{
	struct elfsplit_attachment attachment;
	struct elfsplit_carved *carved;
	u32 i;

	if (copy_from_user(&attachment, argument, sizeof(attachment)) ||
	    !access_ok(u64_to_user_ptr(attachment.message), sizeof(struct elfsplit_message)) ||
	    !access_ok(u64_to_user_ptr(attachment.stack_top - ELFSPLIT_STACK_SIZE), ELFSPLIT_STACK_SIZE))
		return -EFAULT;
	carved = elfsplit_await_carved(&attachment);
	if (IS_ERR(carved))
		return PTR_ERR(carved);
	for (i = 0; attachment.places && i < carved->carving->place_count; i++) {
		if (put_user(carved->places[i].start, (u64 __user *)u64_to_user_ptr(attachment.places) + i)) {
			elfsplit_put_carved(carved);
			return -EFAULT;
		}
	}
	thread->carved = carved;
	thread->task = get_task_struct(current);
	thread->own_message = u64_to_user_ptr(attachment.message);
	thread->stack_top = attachment.stack_top;
	spin_lock(&carved->lock);
	carved->threads++;
	carved->is_spawning = false;
	spin_unlock(&carved->lock);
	return 0;
}

static long device_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct elfsplit_server *thread = file->private_data;
	long result = -ENOTTY;

	if (test_and_set_bit_lock(0, &thread->is_entered))
		return -EBUSY;
	if (command == ELFSPLIT_EXCHANGE)
		result = thread->task == current ? exchange(thread) : -EINVAL;
	else if (command == ELFSPLIT_ATTACH)
		result = thread->task ? -EINVAL : attach(thread, (void __user *)argument);
	clear_bit_unlock(0, &thread->is_entered);
	return result;
}

static int device_open(struct inode *inode, struct file *file)
{
	struct elfsplit_server *thread;

	if (!capable(CAP_SYS_MODULE))
		return -EPERM;
	thread = kvzalloc(sizeof(*thread), GFP_KERNEL_ACCOUNT);
	if (!thread)
		return -ENOMEM;
	init_waitqueue_head(&thread->queue);
	file->private_data = thread;
	return 0;
}

/* Another program would only meet the same fault. */
static bool has_crashed(const struct task_struct *task)
{
	int signal = READ_ONCE(task->exit_code) & 0x7f;

	return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE || signal == SIGTRAP;
}

static void detach(struct elfsplit_server *thread)
{
	struct elfsplit_carved *carved = thread->carved;
	struct elfsplit_upcall *call;

	spin_lock(&carved->lock);
	count_out(thread);
	call = thread->call;
	if (call)
		elfsplit_dismiss_thread(call);
	/* While the caller serves a request, it finds the thread gone afterwards. */
	if (call && call->stage == ELFSPLIT_RUNNING) {
		if (has_crashed(thread->task))
			elfsplit_refuse(call, "the program has crashed", 0);
		elfsplit_queue_again(call);
	}
	/* The thread may have taken a wake-up with it. */
	wake_up_all(&carved->idle_threads);
	spin_unlock(&carved->lock);
	put_task_struct(thread->task);
	elfsplit_put_carved(carved);
}

static int device_release(struct inode *inode, struct file *file)
{
	struct elfsplit_server *thread = file->private_data;

	if (thread->task)
		detach(thread);
	kvfree(thread);
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = device_open,
	.release = device_release,
	.unlocked_ioctl = device_ioctl,
};

struct miscdevice elfsplit_carve_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "elfsplit-carve",
	.fops = &operations,
	.mode = 0600,
};
