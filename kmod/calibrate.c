// SPDX-License-Identifier: GPL-2.0
/*
 * /dev/elfsplit-calibrate times calls from the kernel to user space. Two threads share one open
 * file:
 *
 *	caller	pread(&u64, 8, CALL_OFFSET + n)	makes a call with n bytes, and gets its nanoseconds
 *	server	pread(buffer, room, 0)		waits for a call, and gets its bytes
 *	server	pwrite(buffer, 0, 0)		replies
 *
 * Where modules can be carved it times their channel instead, whose server is a thread on that device:
 *
 *	caller	pread(NULL, 0, CARVED_OFFSET + n)	begins, with the identity n
 *	caller	pread(&u64, 8, CARVED_OFFSET + n)	makes a call with n as its argument
 */

#include <linux/capability.h>
#include <linux/fs.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>
#include <linux/uaccess.h>
#include <linux/wait.h>

#include "carving.h"

/* The command's calibrate/device.rs has the same number. */
#define CALL_OFFSET	SZ_1M
#define CARVED_OFFSET	SZ_2M
#define MAX_BYTES	SZ_64K
/* How long either side waits for the other. */
#define PATIENCE	(5 * HZ)

enum stage { IDLE, SENT, RECEIVED, ANSWERED };

struct channel {
	/* Whoever holds it is the caller. */
	struct mutex calling;
	/* Changed atomically: by the caller from and to IDLE, and by the server in between. */
	atomic_t stage;
	/* Written under calling, while IDLE. */
	size_t size;
	wait_queue_head_t caller, server;
	/* Set under calling. */
	struct elfsplit_timing *timing;
	/* Stays zero. */
	u8 bytes[MAX_BYTES];
};

static int await(struct channel *channel, wait_queue_head_t *queue, enum stage stage)
{
	long left = wait_event_killable_timeout(*queue, atomic_read(&channel->stage) == stage,
						PATIENCE);

	if (left < 0)
		return left;
	return left ? 0 : -ETIMEDOUT;
}

static ssize_t call(struct channel *channel, size_t size, char __user *result, size_t room)
{
	u64 start, elapsed;
	int err;

	if (size > MAX_BYTES || room != sizeof(elapsed))
		return -EINVAL;
	if (!mutex_trylock(&channel->calling))
		return -EBUSY;
	WRITE_ONCE(channel->size, size);

	start = ktime_get_ns();
	atomic_set_release(&channel->stage, SENT);
	wake_up(&channel->server);
	err = await(channel, &channel->caller, ANSWERED);
	elapsed = ktime_get_ns() - start;

	atomic_set(&channel->stage, IDLE);
	mutex_unlock(&channel->calling);
	if (err)
		return err;
	return copy_to_user(result, &elapsed, sizeof(elapsed)) ? -EFAULT : sizeof(elapsed);
}

#if ELFSPLIT_CARVES

static ssize_t call_carved(struct channel *channel, u64 number, char __user *result, size_t room)
{
	s64 elapsed = -EINVAL;

	if (!mutex_trylock(&channel->calling))
		return -EBUSY;
	if (!channel->timing && !room) {
		channel->timing = elfsplit_begin_timing(number);
		elapsed = channel->timing ? 0 : -ENOMEM;
	} else if (channel->timing && room == sizeof(elapsed)) {
		elapsed = elfsplit_time_upcall(channel->timing, number);
	}
	mutex_unlock(&channel->calling);
	if (elapsed < 0 || !room)
		return elapsed;
	return copy_to_user(result, &elapsed, sizeof(elapsed)) ? -EFAULT : sizeof(elapsed);
}

#endif

static ssize_t receive(struct channel *channel, char __user *buffer, size_t room)
{
	int err = await(channel, &channel->server, SENT);
	size_t size;

	if (err)
		return err;
	if (atomic_cmpxchg(&channel->stage, SENT, RECEIVED) != SENT)
		return -EBUSY;
	size = READ_ONCE(channel->size);
	if (size > room)
		return -EMSGSIZE;
	return copy_to_user(buffer, channel->bytes, size) ? -EFAULT : size;
}

static ssize_t channel_read(struct file *file, char __user *buffer, size_t room, loff_t *offset)
{
#if ELFSPLIT_CARVES
	if (*offset >= CARVED_OFFSET)
		return call_carved(file->private_data, *offset - CARVED_OFFSET, buffer, room);
#endif
	if (*offset >= CALL_OFFSET)
		return call(file->private_data, *offset - CALL_OFFSET, buffer, room);
	return receive(file->private_data, buffer, room);
}

static ssize_t channel_write(struct file *file, const char __user *buffer, size_t size,
			     loff_t *offset)
{
	struct channel *channel = file->private_data;

	if (size || atomic_cmpxchg(&channel->stage, RECEIVED, ANSWERED) != RECEIVED)
		return -EINVAL;
	wake_up(&channel->caller);
	return 0;
}

static int channel_open(struct inode *inode, struct file *file)
{
	struct channel *channel;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	channel = kvzalloc(sizeof(*channel), GFP_KERNEL_ACCOUNT);
	if (!channel)
		return -ENOMEM;
	mutex_init(&channel->calling);
	init_waitqueue_head(&channel->caller);
	init_waitqueue_head(&channel->server);
	file->private_data = channel;
	return 0;
}

static int channel_release(struct inode *inode, struct file *file)
{
	struct channel *channel = file->private_data;

#if ELFSPLIT_CARVES
	if (channel->timing)
		elfsplit_end_timing(channel->timing);
#endif
	kvfree(channel);
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = channel_open,
	.release = channel_release,
	.read = channel_read,
	.write = channel_write,
};

struct miscdevice elfsplit_calibrate_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "elfsplit-calibrate",
	.fops = &operations,
	.mode = 0600,
};
