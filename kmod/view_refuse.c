// SPDX-License-Identifier: GPL-2.0
/*
 * The masked functions that can be made to fail before their first instruction: system calls, and
 * the methods through which a call reaches a driver, a filesystem or a protocol. Their callers
 * expect errors, and undo what they have done.
 */

#include <linux/fs.h>
#include <linux/net.h>
#include <linux/sched/task_stack.h>
#include <net/sock.h>

#include "views.h"

#define FILE_METHOD(name)	offsetof(struct file_operations, name)
#define FOLDER_METHOD(name)	offsetof(struct inode_operations, name)
#define SOCKET_METHOD(name)	offsetof(struct proto_ops, name)
#define PROTOCOL_METHOD(name)	offsetof(struct proto, name)

static const size_t file_methods[] = {
	FILE_METHOD(open), FILE_METHOD(read), FILE_METHOD(write), FILE_METHOD(read_iter),
	FILE_METHOD(write_iter), FILE_METHOD(llseek), FILE_METHOD(iterate_shared), FILE_METHOD(mmap),
	FILE_METHOD(unlocked_ioctl), FILE_METHOD(compat_ioctl), FILE_METHOD(fsync), FILE_METHOD(fallocate),
	FILE_METHOD(splice_read), FILE_METHOD(splice_write),
};

static const size_t folder_methods[] = {
	FOLDER_METHOD(create), FOLDER_METHOD(link), FOLDER_METHOD(unlink), FOLDER_METHOD(symlink),
	FOLDER_METHOD(mkdir), FOLDER_METHOD(rmdir), FOLDER_METHOD(mknod), FOLDER_METHOD(rename),
};

static const size_t socket_methods[] = {
	SOCKET_METHOD(bind), SOCKET_METHOD(connect), SOCKET_METHOD(listen), SOCKET_METHOD(accept),
	SOCKET_METHOD(ioctl), SOCKET_METHOD(shutdown), SOCKET_METHOD(setsockopt), SOCKET_METHOD(getsockopt),
	SOCKET_METHOD(sendmsg), SOCKET_METHOD(recvmsg),
};

static const size_t protocol_methods[] = {
	PROTOCOL_METHOD(connect), PROTOCOL_METHOD(bind), PROTOCOL_METHOD(setsockopt),
	PROTOCOL_METHOD(getsockopt), PROTOCOL_METHOD(sendmsg), PROTOCOL_METHOD(recvmsg),
};

/* A register may hold anything, and even reading a device's memory does harm. */
static unsigned long word_in(unsigned long object, size_t offset)
{
	unsigned long address = object + offset, word;
	bool is_memory = object_is_on_stack((void *)address) || virt_addr_valid(address) ||
			 (address >= __START_KERNEL_map && address < MODULES_END);

	return is_memory && !get_kernel_nofault(word, (unsigned long *)address) ? word : 0;
}

static bool is_among(unsigned long function, unsigned long table, const size_t *methods, size_t count)
{
	while (count--) {
		if (word_in(table, methods[count]) == function)
			return true;
	}
	return false;
}

#define is_method(function, object, type, member, methods) \
	is_among(function, word_in(object, offsetof(type, member)), methods, ARRAY_SIZE(methods))

static bool is_method_of(unsigned long function, unsigned long object)
{
	unsigned long file_of_request = word_in(object, offsetof(struct kiocb, ki_filp));

	return is_method(function, object, struct file, f_op, file_methods) ||
	       is_method(function, file_of_request, struct file, f_op, file_methods) ||
	       is_method(function, object, struct inode, i_op, folder_methods) ||
	       is_method(function, object, struct socket, ops, socket_methods) ||
	       is_method(function, object, struct sock, sk_prot, protocol_methods);
}

static bool creates_sockets(unsigned long function)
{
	const unsigned long *families = elfsplit_symbols[ELFSPLIT_NET_FAMILIES];
	unsigned int i;

	for (i = 0; i < NPROTO; i++) {
		if (word_in(READ_ONCE(families[i]), offsetof(struct net_proto_family, create)) == function)
			return true;
	}
	return false;
}

static bool is_system_call(const char *name)
{
	static const char *const prefixes[] = {
		"__x64_sys_", "__x64_compat_sys_", "__ia32_sys_", "__ia32_compat_sys_", "__do_sys_",
		"__do_compat_sys_",
	};
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(prefixes); i++) {
		if (str_has_prefix(name, prefixes[i]))
			return !strchr(name, '.');
	}
	return false;
}

/* The error with which a function that is being entered may return at once, or 0. */
long elfsplit_refusal(const struct elfsplit_routine *function, const struct pt_regs *regs)
{
	if (is_system_call(function->name))
		return -ENOSYS;
	if (is_method_of(function->start, regs->di) || is_method_of(function->start, regs->si) ||
	    creates_sockets(function->start))
		return -EPERM;
	return 0;
}
