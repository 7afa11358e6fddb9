// SPDX-License-Identifier: MIT OR Apache-2.0
/* What rds_traffic.c and can_traffic.c share. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define EXPECT(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))
#define PATIENCE_S 20

struct job {
	const char *name;
	void (*run)(void);
};

static int open_socket(int family, int type, int protocol)
{
	struct timeval patience = { .tv_sec = PATIENCE_S };
	int fd = socket(family, type, protocol);

	EXPECT(fd >= 0);
	EXPECT(!setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)));
	return fd;
}

static void await_input(int fd)
{
	struct pollfd waiter = { .fd = fd, .events = POLLIN };

	EXPECT(poll(&waiter, 1, PATIENCE_S * 1000) == 1);
}

static void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	EXPECT(!sched_setaffinity(0, sizeof(set), &set));
}

/* Runs a process on each of two CPUs, and waits for both. */
static void on_both_cpus(void (*work)(int cpu))
{
	int status;

	for (int cpu = 0; cpu < 2; cpu++) {
		pid_t child = fork();

		EXPECT(child >= 0);
		if (child)
			continue;
		pin(cpu);
		work(cpu);
		_exit(0);
	}
	for (int cpu = 0; cpu < 2; cpu++)
		EXPECT(wait(&status) > 0 && status == 0);
}

/* Runs the jobs that the words name, and prints each name when it is done. */
static int run_jobs(char **words, const struct job *jobs, size_t count)
{
	for (; *words; words++) {
		const struct job *job = jobs;

		while (strcmp(job->name, *words)) {
			if (++job == jobs + count)
				errx(2, "no job %s", *words);
		}
		job->run();
		dprintf(STDOUT_FILENO, "%s%c", job->name, words[1] ? ' ' : '\n');
	}
	return 0;
}
