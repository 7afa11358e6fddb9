// SPDX-License-Identifier: MIT OR Apache-2.0
/* can_traffic JOB...: makes a virtual CAN link, uses raw and BCM sockets on it, and checks what arrives. */
#include "sockets.h"

#include <fcntl.h>
#include <linux/can.h>
#include <linux/can/bcm.h>
#include <linux/can/raw.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

/* More than a call into an isolated module can borrow at once. */
#define LINKS 10

struct order {
	struct bcm_msg_head head;
	struct can_frame frames[3];
};

static int bus;

static void change_link(int type, int flags, int index)
{
	struct {
		struct nlmsghdr header;
		struct ifinfomsg link;
		struct rtattr info, kind;
		char name[8];
	} request = {
		{ .nlmsg_len = sizeof(request), .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags },
		{ .ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP },
		{ RTA_LENGTH(RTA_LENGTH(8)), IFLA_LINKINFO }, { RTA_LENGTH(8), IFLA_INFO_KIND }, "vcan"
	};
	struct {
		struct nlmsghdr header;
		struct nlmsgerr result;
	} answer;
	int fd = open_socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);

	EXPECT(send(fd, &request, sizeof(request), 0) > 0 && recv(fd, &answer, sizeof(answer), 0) > 0);
	errno = -answer.result.error;
	EXPECT(!errno);
	close(fd);
}

static int add_link(void)
{
	static int index = 100;

	change_link(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, ++index);
	return index;
}

/* It receives one ID. */
static int open_raw(canid_t id)
{
	struct sockaddr_can address = { .can_family = AF_CAN, .can_ifindex = bus };
	struct can_filter filter = { id, CAN_EFF_FLAG | CAN_RTR_FLAG | CAN_EFF_MASK };
	int fd = open_socket(AF_CAN, SOCK_RAW, CAN_RAW);

	EXPECT(!setsockopt(fd, SOL_CAN_RAW, CAN_RAW_FILTER, &filter, sizeof(filter)));
	EXPECT(!bind(fd, (void *)&address, sizeof(address)));
	return fd;
}

static int open_manager(int link)
{
	struct sockaddr_can address = { .can_family = AF_CAN, .can_ifindex = link };
	int fd = open_socket(AF_CAN, SOCK_DGRAM, CAN_BCM);

	EXPECT(!connect(fd, (void *)&address, sizeof(address)));
	return fd;
}

static struct can_frame frame(canid_t id, int seed)
{
	struct can_frame frame = { .can_id = id, .len = 8 };

	for (int i = 0; i < 8; i++)
		frame.data[i] = seed + 37 * i;
	return frame;
}

static void put(int raw, canid_t id, int seed)
{
	struct can_frame sent = frame(id, seed);

	EXPECT(write(raw, &sent, sizeof(sent)) == sizeof(sent));
}

static void get(int raw, canid_t id, int seed)
{
	struct can_frame arrived, expected = frame(id, seed);

	EXPECT(read(raw, &arrived, sizeof(arrived)) == sizeof(arrived));
	EXPECT(!memcmp(&arrived, &expected, sizeof(arrived)));
}

/* Its frames have the seeds from `seed` on. */
static void give(int manager, const struct bcm_msg_head *head, int seed)
{
	struct order order = { .head = *head };
	ssize_t size = sizeof(*head) + head->nframes * sizeof(*order.frames);

	for (unsigned int i = 0; i < head->nframes; i++)
		order.frames[i] = frame(head->can_id, seed + i);
	EXPECT(write(manager, &order, size) == size);
}

#define GIVE(manager, seed, ...) give(manager, &(struct bcm_msg_head){ __VA_ARGS__ }, seed)

static void hear(int manager, unsigned int opcode, canid_t id, unsigned int frames, int seed, int flags)
{
	struct sockaddr_can address;
	socklen_t length = sizeof(address);
	struct order news;

	await_input(manager);
	EXPECT(recvfrom(manager, &news, sizeof(news), flags, (void *)&address, &length) > 0);
	EXPECT(news.head.opcode == opcode && news.head.can_id == id && news.head.nframes == frames);
	EXPECT(opcode != RX_CHANGED || address.can_ifindex == bus);
	for (unsigned int i = 0; i < frames; i++)
		EXPECT(!memcmp(news.frames[i].data, frame(id, seed + i).data, 8));
}

static void expect_text(const char *path, const char *part)
{
	char text[4096] = "";
	int fd = open(path, O_RDONLY);

	EXPECT(fd >= 0 && read(fd, text, sizeof(text) - 1) > 0);
	if (!strstr(text, part))
		errx(1, "no \"%s\" in %s: %s", part, path, text);
	close(fd);
}

static void raw_frames(int cpu)
{
	canid_t id = cpu ? 0x123 : CAN_EFF_FLAG | 0x1234567;
	struct canfd_frame large = { .can_id = id, .len = 64 }, arrived;
	int from = open_raw(0), to = open_raw(id), on = 1;

	for (int i = 0; i < 200; i++) {
		put(from, id, i);
		get(to, id, i);
	}
	EXPECT(!setsockopt(from, SOL_CAN_RAW, CAN_RAW_FD_FRAMES, &on, sizeof(on)));
	EXPECT(!setsockopt(to, SOL_CAN_RAW, CAN_RAW_FD_FRAMES, &on, sizeof(on)));
	memset(large.data, 0x5a + cpu, 64);
	EXPECT(write(from, &large, sizeof(large)) == sizeof(large));
	EXPECT(read(to, &arrived, sizeof(arrived)) == sizeof(arrived) && !memcmp(arrived.data, large.data, 64));
}

static void cyclic_frames(int cpu)
{
	canid_t id = 0x200 + cpu;
	int manager = open_manager(bus), raw = open_raw(id);

	GIVE(manager, 9, TX_SEND, .can_id = id, .nframes = 1);
	get(raw, id, 9);
	GIVE(manager, 10, TX_SETUP, SETTIMER | STARTTIMER | TX_COUNTEVT, .count = 30, .ival1.tv_usec = 2000,
	     .can_id = id, .nframes = 3);
	for (int i = 0; i < 30; i++)
		get(raw, id, 10 + i % 3);
	hear(manager, TX_EXPIRED, id, 0, 0, 0);
	GIVE(manager, 0, TX_READ, .can_id = id);
	hear(manager, TX_STATUS, id, 3, 10, 0);
	GIVE(manager, 0, TX_DELETE, .can_id = id);

	/* This one still runs when the socket closes. */
	GIVE(manager, 20, TX_SETUP, SETTIMER | STARTTIMER, .ival2.tv_usec = 5000, .can_id = id, .nframes = 1);
	for (int i = 0; i < 3; i++)
		get(raw, id, 20);
}

static void filtered_frames(int cpu)
{
	canid_t id = 0x300 + cpu;
	int manager = open_manager(cpu ? bus : 0), raw = open_raw(id), on = 1;
	struct timeval stamp;

	/* Only a change of contents is news. */
	GIVE(manager, 0xff, RX_SETUP, .can_id = id, .nframes = 1);
	put(raw, id, 1);
	put(raw, id, 1);
	put(raw, id, 2);
	hear(manager, RX_CHANGED, id, 1, 1, MSG_PEEK);
	hear(manager, RX_CHANGED, id, 1, 1, 0);
	EXPECT(!ioctl(manager, SIOCGSTAMP, &stamp));
	EXPECT(!setsockopt(manager, SOL_SOCKET, SO_TIMESTAMP, &on, sizeof(on)));
	hear(manager, RX_CHANGED, id, 1, 2, 0);

	/* The second frame is held back for a while. */
	GIVE(manager, 0xff, RX_SETUP, SETTIMER, .ival2.tv_usec = 100000, .can_id = id, .nframes = 1);
	put(raw, id, 3);
	put(raw, id, 4);
	hear(manager, RX_CHANGED, id, 1, 3, 0);
	hear(manager, RX_CHANGED, id, 1, 4, 0);
	GIVE(manager, 0, RX_DELETE, .can_id = id);

	/* Silence after a frame is reported. */
	GIVE(manager, 0, RX_SETUP, SETTIMER | RX_FILTER_ID, .ival1.tv_usec = 20000, .can_id = id);
	put(raw, id, 5);
	hear(manager, RX_CHANGED, id, 1, 5, 0);
	hear(manager, RX_TIMEOUT, id, 0, 0, 0);
	GIVE(manager, 0, RX_DELETE, .can_id = id);

	if (cpu) {
		GIVE(manager, 6, RX_SETUP, RX_RTR_FRAME, .can_id = id | CAN_RTR_FLAG, .nframes = 1);
		put(raw, id | CAN_RTR_FLAG, 0);
		get(raw, id, 6);
	}
}

static void come_and_go(int cpu)
{
	canid_t id = 0x400 + cpu;

	for (int i = 0; i < 25; i++) {
		int manager = open_manager(bus), raw = open_raw(id);

		GIVE(manager, 0, RX_SETUP, RX_FILTER_ID, .can_id = id);
		GIVE(manager, i, TX_SEND, .can_id = id, .nframes = 1);
		get(raw, id, i);
		if (i % 2)
			hear(manager, RX_CHANGED, id, 1, i, 0);
		close(raw);
		close(manager);
	}
}

static void raw(void)
{
	on_both_cpus(raw_frames);
}

static void cyclic(void)
{
	on_both_cpus(cyclic_frames);
}

static void filters(void)
{
	on_both_cpus(filtered_frames);
}

static void churn(void)
{
	on_both_cpus(come_and_go);
}

static void files(void)
{
	int manager = open_manager(bus), raw = open_raw(CAN_EFF_FLAG | 0x1abcdef);
	struct stat status;
	char path[64];

	GIVE(manager, 0, RX_SETUP, RX_FILTER_ID, .can_id = 0x555);
	put(raw, 0x555, 7);
	hear(manager, RX_CHANGED, 0x555, 1, 7, 0);
	EXPECT(!fstat(manager, &status));
	snprintf(path, sizeof(path), "/proc/net/can-bcm/%lu", status.st_ino);
	expect_text(path, "rx_op: 555 vcan0");
	expect_text("/proc/net/can/rcvlist_sff", "1  bcm");
	expect_text("/proc/net/can/rcvlist_eff", "81abcdef");
	expect_text("/proc/net/can/rcvlist_all", "(vcan0: no entry)");
	expect_text("/proc/net/can/stats", " 2 current receive list entries");
	expect_text("/proc/net/can/reset_stats", "statistic reset");
	close(raw);
	close(manager);
}

/* One socket listens on many links, and another loses its link while it sends. */
static void links(void)
{
	struct sockaddr_can address = { .can_family = AF_CAN };
	struct bcm_msg_head head = { RX_SETUP, RX_FILTER_ID, .can_id = 0x600 };
	int listener = open_manager(0), sender;

	for (int i = 0; i < LINKS; i++) {
		address.can_ifindex = add_link();
		EXPECT(sendto(listener, &head, sizeof(head), 0, (void *)&address, sizeof(address)) > 0);
	}
	sender = open_manager(address.can_ifindex);
	GIVE(sender, 0, TX_SETUP, SETTIMER | STARTTIMER, .ival2.tv_usec = 5000, .can_id = 0x600, .nframes = 1);
	await_input(listener);
	change_link(RTM_DELLINK, 0, address.can_ifindex);
	EXPECT(read(sender, &head, sizeof(head)) < 0 && errno == ENODEV);
	close(sender);
	close(listener);
}

int main(int count, char **words)
{
	static const struct job jobs[] = {
		{ "raw", raw }, { "cyclic", cyclic }, { "filters", filters },
		{ "churn", churn }, { "files", files }, { "links", links },
	};

	if (count < 2)
		errx(2, "usage: can_traffic JOB...");
	bus = add_link();
	return run_jobs(words + 1, jobs, COUNT(jobs));
}
