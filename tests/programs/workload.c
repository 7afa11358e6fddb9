// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * The guest's side of the benchmarks that count instructions:
 *
 *	workload files FOLDER
 *	workload frames SENDING-CARD RECEIVING-CARD
 *	workload udp | tcp NAMESPACE
 *	workload ioctl DEVICE
 *	workload syscalls | forks | pipes
 *	workload command SHELL-COMMAND
 *
 * Each does a fixed amount of work and never waits. Prints the instructions of
 * the best round, and then, from further rounds, the number of samples: in all,
 * in modules, and in the idle task. Forks and commands are not sampled.
 * With BRIEF in the environment there are fewer rounds.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/perf_event.h>
#include <net/if.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* MIPS is far slower to emulate. */
#ifdef __mips__
#define IS_BRIEF 1
#else
#define IS_BRIEF getenv("BRIEF")
#endif
#define TIMED_ROUNDS (IS_BRIEF ? 3 : 8)
#define SAMPLED_ROUNDS (IS_BRIEF ? 1 : 4)

#define FILES 500
#define FILE_BLOCKS 4
#define PACKETS 24000
#define PACKET_BYTES 64
#define BURST 16
#define STREAM_BYTES (64 << 20)
#define STREAM_AHEAD (2 << 20)
#define IOCTLS 200000
#define SYSCALLS 100000
/* Much of a fork is freed later by RCU, so a short round depends on where grace periods fall. */
#define FORKS 4000
#define ROUND_TRIPS 5000

/* A prime, so that samples do not keep step with the work. */
#define SAMPLE_PERIOD_NS (100003 * NS_PER_INSTRUCTION)
#define RING_BYTES (1 << 20)
#define PAGE_BYTES 4096
#define KERNEL_IMAGE 0xffffffff80000000
#ifdef __mips__
#define MODULE_AREA 0xc0000000
#else
#define MODULE_AREA 0xffffffffc0000000
#endif

#define MUST(call) must(call, #call)

static long must(long result, const char *call)
{
	if (result < 0)
		err(1, "%s", call);
	return result;
}

static const char *file_name(const char *stem, int number)
{
	static char name[32];

	snprintf(name, sizeof(name), "%s%d", stem, number);
	return name;
}

/* The life of small files: written, renamed, flushed to the disk, read and deleted. */
static void files_round(void)
{
	static char block[PAGE_BYTES];
	struct stat status;

	for (int i = 0; i < FILES; i++) {
		int file = MUST(open("new", O_WRONLY | O_CREAT | O_EXCL, 0644));

		for (int n = 0; n < FILE_BLOCKS; n++)
			MUST(write(file, block, sizeof(block)));
		MUST(close(file));
		MUST(rename("new", file_name("file", i)));
	}
	sync();
	for (int i = 0; i < FILES; i++) {
		int file = MUST(open(file_name("file", i), O_RDONLY));

		MUST(fstat(file, &status));
		/* Or the page cache would answer without the file system. */
		posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
		if (status.st_size != FILE_BLOCKS * PAGE_BYTES)
			errx(1, "a file has the wrong size");
		while (MUST(read(file, block, sizeof(block))))
			;
		MUST(close(file));
		MUST(unlink(file_name("file", i)));
	}
	sync();
}

static int sender, receiver;
/* Null if the sender is connected. */
static struct sockaddr *destination;
static socklen_t destination_size;

/* With buffers so large that it neither waits nor drops. */
static int roomy_socket(int family)
{
	int result = MUST(socket(family, SOCK_DGRAM | SOCK_NONBLOCK, 0));
	int room = 16 << 20;

	MUST(setsockopt(result, SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof(room)));
	MUST(setsockopt(result, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room)));
	return result;
}

/* Bare Ethernet broadcasts, which leave the least to the core kernel. */
static void open_frame_sockets(const char *sending_card, const char *receiving_card)
{
	static struct sockaddr_ll address = { .sll_family = AF_PACKET, .sll_halen = ETH_ALEN };
	int yes = 1;

	address.sll_protocol = htons(ETH_P_802_EX1);
	address.sll_ifindex = if_nametoindex(receiving_card);
	receiver = roomy_socket(AF_PACKET);
	MUST(bind(receiver, (struct sockaddr *)&address, sizeof(address)));

	address.sll_ifindex = if_nametoindex(sending_card);
	memset(address.sll_addr, 0xff, ETH_ALEN);
	destination = (struct sockaddr *)&address;
	destination_size = sizeof(address);
	sender = roomy_socket(AF_PACKET);
	MUST(setsockopt(sender, SOL_PACKET, PACKET_QDISC_BYPASS, &yes, sizeof(yes)));
}

/* The receiver is 10.0.0.2 in the given network namespace. */
static void open_udp_sockets(const char *namespace)
{
	struct sockaddr_in address = { AF_INET, htons(9), { inet_addr("10.0.0.2") }, { 0 } };

	sender = roomy_socket(AF_INET);
	MUST(connect(sender, (struct sockaddr *)&address, sizeof(address)));
	MUST(setns(MUST(open(namespace, O_RDONLY)), CLONE_NEWNET));
	receiver = roomy_socket(AF_INET);
	MUST(bind(receiver, (struct sockaddr *)&address, sizeof(address)));
}

static int receive_waiting(void)
{
	char packet[PACKET_BYTES];
	int count = 0;

	while (recv(receiver, packet, sizeof(packet), 0) > 0)
		count++;
	return count;
}

/* Only the last packets are polled for: polling would hide what the driver costs. */
static void packets_round(void)
{
	static const char packet[PACKET_BYTES];
	int received = 0;

	for (int sent = 1; sent <= PACKETS; sent++) {
		MUST(sendto(sender, packet, sizeof(packet), 0, destination, destination_size));
		if (sent % BURST == 0)
			received += receive_waiting();
	}
	for (int polls = 0; received < PACKETS; polls++) {
		if (polls == 100000)
			errx(1, "%d packets were lost", PACKETS - received);
		received += receive_waiting();
	}
}

static char piece[32 << 10];

/* The same with a connection. So much is always under way that the reader never has to wait. */
static void open_tcp_sockets(const char *namespace)
{
	struct sockaddr_in address = { AF_INET, htons(9), { inet_addr("10.0.0.2") }, { 0 } };
	int room = 16 << 20;

	sender = MUST(socket(AF_INET, SOCK_STREAM, 0));
	MUST(setsockopt(sender, SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof(room)));
	MUST(setns(MUST(open(namespace, O_RDONLY)), CLONE_NEWNET));
	int listener = MUST(socket(AF_INET, SOCK_STREAM, 0));

	MUST(setsockopt(listener, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room)));
	MUST(bind(listener, (struct sockaddr *)&address, sizeof(address)));
	MUST(listen(listener, 1));
	MUST(connect(sender, (struct sockaddr *)&address, sizeof(address)));
	receiver = MUST(accept(listener, NULL, NULL));
	for (size_t sent = 0; sent < STREAM_AHEAD; sent += sizeof(piece))
		MUST(send(sender, piece, sizeof(piece), 0));
	sleep(1);
}

static void stream_round(void)
{
	for (size_t sent = 0; sent < STREAM_BYTES; sent += sizeof(piece)) {
		if (send(sender, piece, sizeof(piece), 0) != sizeof(piece) ||
		    recv(receiver, piece, sizeof(piece), MSG_WAITALL) != sizeof(piece))
			err(1, "the stream broke");
	}
}

static int device;

static void ioctls_round(void)
{
	for (int i = 0; i < IOCTLS; i++)
		MUST(ioctl(device, _IO('z', 0), 0));
}

static int64_t now_ns(void)
{
	struct timespec time;

	MUST(clock_gettime(CLOCK_MONOTONIC_RAW, &time));
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void print_best_time(void (*round)(void), int rounds)
{
	int64_t best = INT64_MAX;

	for (int i = 0; i < rounds; i++) {
		int64_t start = now_ns();

		round();
		int64_t taken = now_ns() - start;

		if (taken < best)
			best = taken;
	}
	printf("%lld ", (long long)best / NS_PER_INSTRUCTION);
}

static void print_samples(void (*round)(void))
{
	struct perf_event_attr clock = {
		.size = sizeof(clock),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = SAMPLE_PERIOD_NS,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID,
	};
	int event = MUST(syscall(SYS_perf_event_open, &clock, -1, 0, -1, 0));
	/* Writable, so that a full ring stops and never wraps. */
	struct perf_event_mmap_page *ring =
		mmap(NULL, PAGE_BYTES + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);
	long all = 0, in_modules = 0, idle = 0;

	if (ring == MAP_FAILED)
		err(1, "mmap");
	for (int i = 0; i < SAMPLED_ROUNDS; i++)
		round();
	MUST(ioctl(event, PERF_EVENT_IOC_DISABLE, 0));

	for (uint64_t at = 0; at < ring->data_head;) {
		const struct {
			struct perf_event_header header;
			uint64_t address;
			uint32_t process;
		} *record = (void *)((char *)ring + PAGE_BYTES + at);

		if (record->header.type == PERF_RECORD_SAMPLE) {
			all++;
			/* Moved code is the only code between user space and the image. */
			in_modules += record->address >= MODULE_AREA ||
				      (record->address >> 63 && record->address < KERNEL_IMAGE);
			idle += record->process == 0;
		}
		at += record->header.size;
	}
	printf("%ld %ld %ld\n", all, in_modules, idle);
}

static void syscalls_round(void)
{
	for (int call = 0; call < SYSCALLS; call++)
		syscall(SYS_getppid);
}

static void forks_round(void)
{
	for (int child = 0; child < FORKS; child++) {
		if (!MUST(fork()))
			_exit(0);
		MUST(wait(NULL));
	}
}

static int there[2], back[2];

/* Starts a process that sends back each byte, until this one ends. */
static void start_echo(void)
{
	char byte;

	MUST(pipe(there));
	MUST(pipe(back));
	if (MUST(fork()))
		return;
	close(there[1]);
	while (MUST(read(there[0], &byte, 1)))
		MUST(write(back[1], &byte, 1));
	_exit(0);
}

static void pipes_round(void)
{
	char byte = 0;

	for (int trip = 0; trip < ROUND_TRIPS; trip++) {
		MUST(write(there[1], &byte, 1));
		MUST(read(back[0], &byte, 1));
	}
}

static const char *command;

static void command_round(void)
{
	if (system(command))
		errx(1, "%s has failed", command);
}

int main(int count, char **words)
{
	void (*round)(void);

	if (count == 3 && !strcmp(words[1], "files")) {
		MUST(chdir(words[2]));
		round = files_round;
	} else if (count == 4 && !strcmp(words[1], "frames")) {
		open_frame_sockets(words[2], words[3]);
		round = packets_round;
	} else if (count == 3 && !strcmp(words[1], "udp")) {
		open_udp_sockets(words[2]);
		round = packets_round;
	} else if (count == 3 && !strcmp(words[1], "tcp")) {
		open_tcp_sockets(words[2]);
		round = stream_round;
	} else if (count == 3 && !strcmp(words[1], "ioctl")) {
		device = MUST(open(words[2], O_RDONLY));
		round = ioctls_round;
	} else if (count == 2 && !strcmp(words[1], "syscalls")) {
		round = syscalls_round;
	} else if (count == 2 && !strcmp(words[1], "forks")) {
		print_best_time(forks_round, 2);
		putchar('\n');
		return 0;
	} else if (count == 3 && !strcmp(words[1], "command")) {
		command = words[2];
		print_best_time(command_round, 4);
		putchar('\n');
		return 0;
	} else if (count == 2 && !strcmp(words[1], "pipes")) {
		start_echo();
		round = pipes_round;
	} else {
		errx(2, "usage: workload files FOLDER | frames CARD CARD | udp NAMESPACE | tcp NAMESPACE | "
			"ioctl DEVICE | syscalls | forks | pipes | command SHELL-COMMAND");
	}
	print_best_time(round, TIMED_ROUNDS);
	print_samples(round);
	return 0;
}
