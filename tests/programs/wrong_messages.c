// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * wrong_messages DESCRIPTOR ADDRESS FUNCTION: serves errand.ko in place of its program, and answers each
 * call with one message that its code would never send. Prints how many there were, and how many got a reply.
 * The descriptor is unpacked.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* As docs/carve-format.md has them. */
#define ATTACH 0x4058e520
#define EXCHANGE 0xe521
enum { START = 1, SPAWN };
enum { FILL = 7, INDIRECT = 12 };

struct header {
	char magic[8];
	uint32_t version, size;
	uint64_t identity;
	uint32_t places, functions, sites, sources, operands, unused;
};

static struct {
	uint32_t site, commits;
	uint64_t address, value, bit, sp, registers[7], more[5];
} message;

static char module[1 << 22], stack[1 << 15] __attribute__((aligned(16)));
static int device, sent, served;

static void send(uint32_t site, uint64_t address, void *sp)
{
	int answer;

	message.site = site;
	message.commits = 1;
	message.address = message.registers[0] = message.registers[1] = address;
	message.value = message.registers[2] = message.registers[3] = message.registers[6] = 1;
	message.sp = (uintptr_t)sp;
	answer = ioctl(device, EXCHANGE);
	sent++;
	served += answer != START && answer != SPAWN;
	for (message.site = UINT32_MAX; answer != START; answer = ioctl(device, EXCHANGE)) {
		if (answer < 0)
			err(1, "exchange");
	}
}

int main(int count, char **words)
{
	char *top = stack + sizeof(stack) - 16;
	struct { uint64_t identity; char name[56]; void *message, *top, *places; } attachment = { 0, "errand", &message, top, NULL };
	ssize_t size = count == 4 ? read(open(words[1], O_RDONLY), module, sizeof(module)) : 0;
	const struct header *header = size > 0 ? memmem(module, size, "ELFCARVE", 8) : NULL;
	const uint8_t (*sites)[16];
	uint64_t address, function;
	pid_t caller;

	if (!header)
		errx(2, "usage: wrong_messages DESCRIPTOR ADDRESS FUNCTION");
	sites = (const void *)((const char *)(header + 1) + 16 * (header->places + header->functions));
	address = strtoull(words[2], NULL, 10);
	function = strtoull(words[3], NULL, 10);
	attachment.identity = header->identity;
	caller = fork();
	if (!caller) {
		for (int errand = open("/dev/errand", O_WRONLY);;)
			(void)!write(errand, "nest", 4);
	}
	device = open("/dev/elfsplit-carve", O_RDWR);
	if (ioctl(device, ATTACH, &attachment))
		err(1, "attach");
	while (ioctl(device, EXCHANGE) == SPAWN)
		;

	send(header->sites, address, top - 128);
	for (uint32_t site = 0; site < header->sites; site++) {
		if (sites[site][0] <= FILL || sites[site][0] == INDIRECT)
			send(site, sites[site][0] == INDIRECT ? function : address, top - 128);
		if (sites[site][0] == INDIRECT) {
			send(site, function, top + 8);
			send(site, function, NULL);
		}
	}
	kill(caller, SIGKILL);
	printf("%d sent, %d served\n", sent, served);
	return 0;
}
