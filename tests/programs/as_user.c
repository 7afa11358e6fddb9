/*
 * as_user REAL EFFECTIVE COMMAND...: runs the command with these user IDs.
 * as_user threads: binds the process from one thread, and prints which copy another one gets.
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *bind_process(void *unused)
{
	FILE *file = fopen("/sys/kernel/split/harden", "w");

	if (!file || fputs("0", file) < 0 || fclose(file))
		err(1, "harden");
	return unused;
}

static int from_another_thread(void)
{
	char line[32];
	pthread_t thread;
	FILE *file;

	if (pthread_create(&thread, NULL, bind_process, NULL) || pthread_join(thread, NULL))
		errx(1, "cannot run a thread");
	file = fopen("/proc/where/task", "r");
	if (!file || !fgets(line, sizeof(line), file))
		err(1, "where");
	return fputs(line, stdout) < 0;
}

int main(int count, char **words)
{
	if (count == 2 && !strcmp(words[1], "threads"))
		return from_another_thread();
	if (count < 4)
		errx(2, "usage: as_user REAL EFFECTIVE COMMAND... | as_user threads");
	if (setresuid(atoi(words[1]), atoi(words[2]), atoi(words[2])))
		err(1, "setresuid");
	execvp(words[3], words + 3);
	err(1, "%s", words[3]);
}
