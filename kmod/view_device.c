// SPDX-License-Identifier: GPL-2.0
/* /dev/elfsplit-view. Each write is one command; reading lists what the file's view keeps. */

#include <linux/capability.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/security.h>
#include <linux/slab.h>
#include <linux/string.h>
#include <linux/uaccess.h>

#include "views.h"

#define MAX_REQUEST_SIZE (32 << 20)

enum verb {
	/* A request follows. The file holds the view from then on. */
	INSTALL,
	ENTER_AT_EXEC,
	ENTER_AT_CHILD_EXEC,
	/* These take a file descriptor. */
	BIND,
	UNBIND,
};

struct command {
	u32 protocol, verb, descriptor, unused;
};

struct session {
	/* Guards the rest. */
	struct mutex mutex;
	struct elfsplit_view *view;
	void *records;
	size_t records_size;
};

/* A process in a view could otherwise lift a binding, or give its child another view. */
static int check_permission(void)
{
	if (!capable(CAP_SYS_ADMIN) || elfsplit_is_in_view())
		return -EPERM;
	/* Records hold the kernel's addresses. */
	return security_locked_down(LOCKDOWN_KCORE);
}

static int open(struct inode *inode, struct file *file)
{
	struct session *session;
	int err = check_permission();

	if (err)
		return err;
	session = kzalloc(sizeof(*session), GFP_KERNEL);
	if (!session)
		return -ENOMEM;
	mutex_init(&session->mutex);
	file->private_data = session;
	return 0;
}

static int release(struct inode *inode, struct file *file)
{
	struct session *session = file->private_data;

	if (session->view)
		atomic_dec(&session->view->holds);
	kvfree(session->records);
	kfree(session);
	return 0;
}

static int install(struct session *session, const char __user *bytes, size_t size)
{
	struct elfsplit_view_request *request;
	struct elfsplit_view *view;

	if (session->view)
		return -EEXIST;
	if (size > MAX_REQUEST_SIZE)
		return -E2BIG;
	request = vmemdup_user(bytes, size);
	if (IS_ERR(request))
		return PTR_ERR(request);
	view = elfsplit_get_view(request, size);
	if (IS_ERR(view))
		return PTR_ERR(view);
	session->view = view;
	return 0;
}

static int bind(struct elfsplit_view *view, u32 descriptor)
{
	struct file *file = fget(descriptor);
	int err;

	if (!file)
		return -EBADF;
	err = S_ISREG(file_inode(file)->i_mode) ? elfsplit_bind_executable(view, file) : -EINVAL;
	fput(file);
	return err;
}

static int obey(struct session *session, const struct command *command, const char __user *rest, size_t size)
{
	if (command->protocol != ELFSPLIT_VIEW_PROTOCOL)
		return -EPROTO;
	if (command->verb == INSTALL)
		return install(session, rest, size);
	if (size || (!session->view && command->verb != UNBIND))
		return -EINVAL;
	switch (command->verb) {
	case ENTER_AT_EXEC:
	case ENTER_AT_CHILD_EXEC:
		return elfsplit_await_exec(session->view, command->verb == ENTER_AT_CHILD_EXEC);
	case BIND:
		return bind(session->view, command->descriptor);
	case UNBIND:
		return bind(NULL, command->descriptor);
	default:
		return -EINVAL;
	}
}

static ssize_t write(struct file *file, const char __user *bytes, size_t size, loff_t *offset)
{
	struct session *session = file->private_data;
	struct command command;
	int err = check_permission();

	if (err)
		return err;
	if (size < sizeof(command))
		return -EINVAL;
	if (copy_from_user(&command, bytes, sizeof(command)))
		return -EFAULT;
	mutex_lock(&session->mutex);
	err = obey(session, &command, bytes + sizeof(command), size - sizeof(command));
	mutex_unlock(&session->mutex);
	return err ?: (ssize_t)size;
}

static ssize_t read(struct file *file, char __user *bytes, size_t size, loff_t *offset)
{
	struct session *session = file->private_data;
	ssize_t result = check_permission();

	if (result)
		return result;
	mutex_lock(&session->mutex);
	if (session->view && !*offset) {
		kvfree(session->records);
		session->records = elfsplit_list_records(session->view, &session->records_size);
	}
	if (session->records)
		result = simple_read_from_buffer(bytes, size, offset, session->records, session->records_size);
	else
		result = session->view ? -ENOMEM : -EINVAL;
	mutex_unlock(&session->mutex);
	return result;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = open,
	.release = release,
	.read = read,
	.write = write,
	.llseek = default_llseek,
};

struct miscdevice elfsplit_view_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "elfsplit-view",
	.fops = &operations,
	.mode = 0600,
};
