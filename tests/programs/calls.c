// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Makes the system calls that its words name, in their order:
 *
 *	read FILE	copies it to standard output
 *	mkdir FOLDER
 *	ioctl FILE N
 *	socket unix|packet
 *	wait FIFO	until it gives a byte
 *	fork | thread | exec	and the rest happens there
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char *program;

static long must(long result, const char *word)
{
	if (result < 0)
		err(1, "%s", word);
	return result;
}

static void copy(const char *path, size_t size)
{
	char bytes[256];
	int file = must(open(path, O_RDONLY), path);

	must(write(1, bytes, must(read(file, bytes, size), path)), "write");
	close(file);
}

static int await_children(void)
{
	int status, worst = 0;

	while (wait(&status) > 0)
		worst |= WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
	return worst;
}

static void *obey(void *list)
{
	for (char **words = list, *word; (word = *words++);) {
		pthread_t thread;

		if (!strcmp(word, "read")) {
			copy(*words++, 256);
		} else if (!strcmp(word, "wait")) {
			copy(*words++, 1);
		} else if (!strcmp(word, "mkdir")) {
			must(mkdir(*words++, 0755), word);
		} else if (!strcmp(word, "ioctl")) {
			must(ioctl(must(open(words[0], O_RDONLY), word), 0x7601, atol(words[1])), word);
			words += 2;
		} else if (!strcmp(word, "socket")) {
			must(socket(strcmp(*words++, "packet") ? AF_UNIX : AF_PACKET, SOCK_DGRAM, 0), word);
		} else if (!strcmp(word, "fork")) {
			if (must(fork(), word))
				exit(await_children());
		} else if (!strcmp(word, "thread")) {
			if (pthread_create(&thread, NULL, obey, words))
				errx(1, "no thread");
			for (;;)
				pause();
		} else if (!strcmp(word, "exec")) {
			*--words = program;
			must(execv("/proc/self/exe", words), word);
		} else {
			errx(2, "no such word: %s", word);
		}
	}
	exit(0);
}

int main(int count, char **words)
{
	program = words[0];
	if (count)
		obey(words + 1);
}
