// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * scramble SEED ROUNDS [DESCRIPTOR]: gives each file and device of elfsplit.ko random input, most of it
 * nearly right. With the descriptor of a loaded errand.ko it also serves that module's calls at random.
 * Prints how many inputs each interface has accepted and refused.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

/* As docs/carve-format.md and kmod/views.h have them. */
#define ATTACH 0x4058e520
#define EXCHANGE 0xe521
enum { RECORD_HEAD = 104, RECORD_COUNT = 100, REQUEST_HEAD = 96, LIBRARY = 10, CALL = 11, INDIRECT = 12 };

enum interface { FILES, VIEWS, CALIBRATION, RECORDING, CHANNEL, INTERFACES };
static long tally[INTERFACES][2];
static char buffer[1 << 20] __attribute__((aligned(16)));

static long note(enum interface interface, long result)
{
	tally[interface][result < 0]++;
	return result;
}

static uint64_t below(uint64_t limit)
{
	return ((uint64_t)random() << 31 | random()) % limit;
}

static uint64_t odd_number(void)
{
	return (below(2) ? 1ULL << below(64) : 0) + below(5) - 2;
}

static void damage(void *bytes, size_t size)
{
	for (int left = size < 4 ? 0 : below(3); left; left--) {
		uint32_t word = odd_number();

		memcpy((char *)bytes + below(size / 4) * 4, &word, below(2) ? 4 : 1);
	}
}

static void try_file(const char *path)
{
	static const char *const words[] = { "0", "1", "20", "1000", ",", ",", " ", "\n", "\r\n", "\xef\xbb\xbf", "-", "lo",
		"eth0", "4294967295", "99999999999999999999", "0x10", "%s%n", "an-interface-with-a-long-name" };
	int file = open(path, O_RDWR);
	size_t size = 0;

	for (int left = below(8) ? 1 + below(4) : below(3000); left; left--)
		size += sprintf(buffer + size, "%s", words[below(COUNT(words))]);
	if (!below(4))
		damage(buffer, size);
	note(FILES, pwrite(file, buffer, size, below(8) ? 0 : odd_number()));
	(void)!pread(file, buffer, below(8192), below(2) ? 0 : odd_number());
	close(file);
}

/* Each round starts from the records that an earlier view has given. No process runs in these views. */
static void try_views(void)
{
	static char records[1 << 18];
	static ssize_t known;
	int device = open("/dev/elfsplit-view", O_RDWR), never_run = open("/tmp/never-run", O_CREAT | O_RDONLY, 0755);
	uint32_t *words = memset(buffer, 0, REQUEST_HEAD);
	size_t size = REQUEST_HEAD + known;

	words[0] = 1;
	words[4] = below(4);
	words[5] = 8;
	strcpy(buffer + 24, "scrambled");
	strcpy(buffer + 88, below(4) ? "*" : "*a*b");
	memcpy(buffer + REQUEST_HEAD, records, known);
	damage(buffer, below(2) ? size : REQUEST_HEAD + (known ? RECORD_HEAD + 64 : 0));
	if (note(VIEWS, write(device, buffer, below(8) ? size : below(size + 1))) > 0 && !known) {
		ssize_t got = read(device, records, sizeof(records));

		known = got >= RECORD_HEAD ? RECORD_HEAD + 8 * *(uint32_t *)(records + RECORD_COUNT) : 0;
		known = known <= got ? known : 0;
	}
	for (int left = below(4); left; left--) {
		uint32_t command[4] = { 1, below(7), below(4) ? (uint32_t)never_run : below(8) };

		note(VIEWS, write(device, command, sizeof(command) - !below(8)));
		(void)!pread(device, buffer, below(sizeof(buffer)), below(2) ? 0 : odd_number());
	}
	(void)!write(device, (uint32_t[4]){ 1, 4, never_run }, 16);
	close(never_run);
	close(device);
}

/* Without a server, a call of the first channel would only wait. */
static void try_calibration(void)
{
	int device = open("/dev/elfsplit-calibrate", O_RDWR);

	for (int left = 4; left; left--) {
		note(CALIBRATION, pread(device, buffer, below(2) ? 0 : 9 + below(99), (1 << 20) + (odd_number() >> 2)));
		note(CALIBRATION, pwrite(device, buffer, below(3), below(1 << 22)));
	}
	close(device);
}

static void try_recording(void)
{
	int device = open("/dev/elfsplit-record", O_RDONLY), second = note(RECORDING, open("/dev/elfsplit-record", O_RDWR));

	for (int left = below(4); left; left--)
		note(RECORDING, read(device, below(4) ? buffer : (char *)odd_number(), below(sizeof(buffer))));
	close(second);
	close(device);
}

static void interrupt(int signal)
{
	(void)signal;
}

/* The sites that call the kernel are left out: what a function does with a wrong number is not checked. */
static void try_channel(const char *descriptor, long rounds)
{
	static struct { char magic[16]; uint64_t identity; uint32_t places, functions, sites, more[3]; uint8_t records[1 << 14][16]; } tables;
	static struct { uint32_t site, commits; uint64_t words[16]; } message;
	static uint64_t stack[4096], given[8];
	struct { uint64_t identity; char name[56]; void *message, *top, *places; } attachment = { 0, "errand", &message, stack + COUNT(stack), NULL };
	int device = open("/dev/elfsplit-carve", O_RDWR);

	if (read(open(descriptor, O_RDONLY), &tables, sizeof(tables)) <= 0)
		err(1, "%s", descriptor);
	attachment.identity = tables.identity;
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = interrupt }, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 200000 }, { 0, 200000 } }, NULL);
	for (int left = 50; left; left--) {
		typeof(attachment) wrong = attachment;
		int other = open("/dev/elfsplit-carve", O_RDWR);

		damage(&wrong.message, 3 * sizeof(void *));
		note(CHANNEL, ioctl(other, below(4) ? ATTACH : odd_number(), below(8) ? &wrong : (void *)odd_number()));
		close(other);
	}
	note(CHANNEL, ioctl(device, ATTACH, &attachment));
	while (rounds--) {
		uint8_t kind;

		message.site = below(16) ? below(tables.sites) : odd_number();
		kind = message.site < tables.sites ? tables.records[tables.places + tables.functions + message.site][0] : 0;
		if (kind == LIBRARY || kind == CALL || kind == INDIRECT)
			message.site = UINT32_MAX;
		message.commits = below(2);
		for (size_t i = 0; i < 11; i++)
			message.words[i] = below(2) ? odd_number() : given[0] + (uintptr_t)(stack + COUNT(stack)) - below(20000);
		message.words[3] = below(8) ? (uintptr_t)(stack + COUNT(stack) - below(2100)) : odd_number();
		stack[below(COUNT(stack))] = odd_number();
		if (note(CHANNEL, ioctl(device, EXCHANGE)) == 1)
			given[0] = message.words[11];
	}
}

int main(int count, char **words)
{
	static const char *const names[] = { "files", "views", "calibration", "recording", "channel" };
	long rounds = count > 2 ? atol(words[2]) : 0;
	glob_t files;

	if (!rounds || glob("/sys/kernel/split/*", 0, NULL, &files))
		errx(2, "usage: scramble SEED ROUNDS [DESCRIPTOR], with elfsplit.ko loaded");
	srandom(atoi(words[1]));
	for (long round = 0; count == 3 && round < rounds; round++) {
		for (size_t i = 0; i < files.gl_pathc; i++)
			try_file(files.gl_pathv[i]);
		try_views();
		try_calibration();
		try_recording();
	}
	if (count > 3)
		try_channel(words[3], rounds);
	for (int i = 0; i < INTERFACES; i++)
		printf("%s: %ld accepted, %ld refused\n", names[i], tally[i][0], tally[i][1]);
	return 0;
}
