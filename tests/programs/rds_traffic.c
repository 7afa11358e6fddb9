// SPDX-License-Identifier: MIT OR Apache-2.0
/* rds_traffic JOB...: uses RDS sockets over loopback, and checks what arrives. */
#include "sockets.h"

#include <arpa/inet.h>
#include <linux/rds.h>
#include <stdint.h>

#define LARGEST 100000
/* The kernel's table of bound sockets grows at 768. */
#define CROWD 900

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct end {
	int fd;
	union address address;
};

static const size_t sizes[] = { 0, 1, 100, 3000, 4095, 4096, 4097, 20000, LARGEST };
static unsigned char expected[LARGEST], arrived[LARGEST + 1];
static struct end ends[2];

static struct end open_end(int family)
{
	struct end end = { .fd = open_socket(AF_RDS, SOCK_SEQPACKET, 0), .address.any.sa_family = family };
	socklen_t size = sizeof(end.address);

	if (family == AF_INET)
		end.address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	else
		end.address.v6.sin6_addr = in6addr_loopback;
	EXPECT(!bind(end.fd, &end.address.any, size));
	EXPECT(!getsockname(end.fd, &end.address.any, &size));
	return end;
}

static void *contents(size_t size, unsigned int seed)
{
	for (size_t i = 0; i < size; i++)
		expected[i] = (seed = seed * 1103515245 + 12345) >> 16;
	return expected;
}

static void put(const struct end *from, const struct end *to, size_t size, int seed)
{
	EXPECT(sendto(from->fd, contents(size, seed), size, 0, &to->address.any, sizeof(to->address)) ==
	       (ssize_t)size);
}

static void get(const struct end *from, const struct end *to, size_t size, int seed, int flags)
{
	union address sender;
	socklen_t length = sizeof(sender);

	EXPECT(recvfrom(to->fd, arrived, sizeof(arrived), flags, &sender.any, &length) == (ssize_t)size);
	EXPECT(!memcmp(arrived, contents(size, seed), size));
	EXPECT(!memcmp(&sender, &from->address, length));
}

static void converse(int cpu)
{
	const struct end *own = &ends[cpu], *other = &ends[!cpu];

	for (int round = 0; round < 4; round++) {
		for (size_t i = 0; i < COUNT(sizes); i++)
			put(own, other, sizes[i], 2 * (round + i) + cpu);
		for (size_t i = 0; i < COUNT(sizes); i++) {
			if (round % 2)
				await_input(own->fd);
			get(other, own, sizes[i], 2 * (round + i) + !cpu, 0);
		}
	}
}

static void exchange(void)
{
	static const int families[] = { AF_INET, AF_INET6 };

	for (size_t i = 0; i < COUNT(families); i++) {
		ends[0] = open_end(families[i]);
		ends[1] = open_end(families[i]);
		on_both_cpus(converse);
		close(ends[0].fd);
		close(ends[1].fd);
	}
}

/* Returns the number of records, which lie across two pages. */
static int ask(int fd, int what, void *records)
{
	static char pages[3 * 4096] __attribute__((aligned(4096)));
	socklen_t size = 4096;
	int each = getsockopt(fd, SOL_RDS, what, pages + 4090, &size);

	EXPECT(each > 0);
	memcpy(records, pages + 4090, size);
	return size / each;
}

static void info(void)
{
	struct end a = open_end(AF_INET), b = open_end(AF_INET);
	union {
		struct rds_info_socket sockets[2];
		struct rds_info_message message;
		char room[4096];
	} answer;

	put(&a, &b, 77, 1);
	/* Not poll(), which a new connection's congestion map satisfies too. */
	get(&a, &b, 77, 1, MSG_PEEK);
	EXPECT(ask(a.fd, RDS_INFO_SOCKETS, &answer) == 2);
	EXPECT(answer.sockets[1].bound_port == b.address.v4.sin_port);
	EXPECT(ask(a.fd, RDS_INFO_RECV_MESSAGES, &answer) == 1 && answer.message.len == 77);
	EXPECT(ask(a.fd, RDS6_INFO_SOCKETS, &answer) == 2);
	EXPECT(ask(a.fd, RDS6_INFO_RECV_MESSAGES, &answer) == 1);
	EXPECT(ask(a.fd, RDS_INFO_CONNECTIONS, &answer) == 1);
	EXPECT(ask(a.fd, RDS_INFO_SEND_MESSAGES, &answer) == 0);
	EXPECT(ask(a.fd, RDS_INFO_COUNTERS, &answer) > 30);
	/* The message outlives its sender, and then goes unread. */
	close(a.fd);
	get(&a, &b, 77, 1, MSG_PEEK);
	close(b.fd);
}

static void options(void)
{
	struct end a = open_end(AF_INET), b = open_end(AF_INET), kernel = a;
	char control[CMSG_SPACE(sizeof(struct rds_atomic_args))] __attribute__((aligned(8)));
	struct iovec data = { arrived, 4 };
	struct msghdr message = {
		.msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)
	};
	struct cmsghdr *header = (void *)control;
	uint64_t counter = 0;
	struct rds_atomic_args addition = { .local_addr = (uintptr_t)&counter, .flags = RDS_RDMA_NOTIFY_ME };
	int on = 1;

	EXPECT(!setsockopt(a.fd, SOL_RDS, RDS_CONG_MONITOR, &on, sizeof(on)));
	EXPECT(!setsockopt(b.fd, SOL_RDS, RDS_CONG_MONITOR, &on, sizeof(on)));
	EXPECT(!setsockopt(b.fd, SOL_RDS, SO_TIMESTAMP, &on, sizeof(on)));
	EXPECT(!connect(a.fd, &b.address.any, sizeof(b.address)));
	EXPECT(send(a.fd, "too long", 8, 0) == 8);
	EXPECT(recvmsg(b.fd, &message, 0) == 4 && !memcmp(arrived, "too ", 4));
	EXPECT((message.msg_flags & MSG_TRUNC) && header->cmsg_type == SO_TIMESTAMP);
	EXPECT(recv(b.fd, arrived, 1, MSG_ERRQUEUE) < 0 && errno == EAGAIN);

	/* Port 0 answers pings. */
	kernel.address.v4.sin_port = 0;
	put(&a, &kernel, 0, 0);
	get(&kernel, &a, 0, 0, 0);

	/* A new connection tells the sockets that monitor congestion. */
	kernel.address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1);
	put(&a, &kernel, 0, 0);
	EXPECT(!setsockopt(a.fd, SOL_RDS, RDS_CANCEL_SENT_TO, &kernel.address, sizeof(kernel.address.v4)));

	/* Loopback has no RDMA, which shows only when the page is pinned. */
	*header = (struct cmsghdr){
		.cmsg_len = CMSG_LEN(sizeof(addition)), .cmsg_level = SOL_RDS, .cmsg_type = RDS_CMSG_ATOMIC_FADD
	};
	memcpy(CMSG_DATA(header), &addition, sizeof(addition));
	message.msg_controllen = sizeof(control);
	EXPECT(sendmsg(a.fd, &message, 0) < 0 && errno == EOPNOTSUPP);
	close(a.fd);
	close(b.fd);
}

static void come_and_go(int cpu)
{
	for (int i = 0; i < 100; i++) {
		struct end a = open_end(AF_INET), b = open_end(AF_INET);

		put(&a, &b, 50 * i, cpu + i);
		put(&b, &a, 10, 0);
		get(&a, &b, 50 * i, cpu + i, 0);
		close(a.fd);
		close(b.fd);
	}
}

static void churn(void)
{
	on_both_cpus(come_and_go);
}

static void crowd(void)
{
	static struct end all[CROWD];

	pin(0);
	for (int i = 0; i < CROWD; i++)
		all[i] = open_end(AF_INET);
	for (int i = 0; i < CROWD; i += 50) {
		put(&all[i], &all[CROWD - 1 - i], 64, i);
		get(&all[i], &all[CROWD - 1 - i], 64, i, 0);
	}
	for (int i = 0; i < CROWD; i++)
		close(all[i].fd);
}

int main(int count, char **words)
{
	static const struct job jobs[] = {
		{ "exchange", exchange }, { "info", info }, { "options", options },
		{ "churn", churn }, { "crowd", crowd },
	};

	if (count < 2)
		errx(2, "usage: rds_traffic JOB...");
	return run_jobs(words + 1, jobs, COUNT(jobs));
}
