// SPDX-License-Identifier: MIT OR Apache-2.0
/* stream ROUNDS: copies, scales and adds large arrays, as memory benchmarks do, and checks them. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH (1 << 18)

int main(int count, char **words)
{
	int rounds = count == 2 ? atoi(words[1]) : 0;
	unsigned long expected = 1, *a = malloc(3 * LENGTH * sizeof(*a)), *b, *c;

	if (!rounds || !a)
		errx(2, "usage: stream ROUNDS");
	b = a + LENGTH;
	c = b + LENGTH;
	for (int i = 0; i < LENGTH; i++)
		a[i] = 1;
	for (int round = 0; round < rounds; round++, expected *= 15) {
		for (int i = 0; i < LENGTH; i++)
			c[i] = a[i];
		for (int i = 0; i < LENGTH; i++)
			b[i] = 3 * c[i];
		for (int i = 0; i < LENGTH; i++)
			c[i] = a[i] + b[i];
		for (int i = 0; i < LENGTH; i++)
			a[i] = b[i] + 3 * c[i];
	}
	for (int i = 0; i < LENGTH; i++) {
		if (a[i] != expected)
			errx(1, "a wrong sum");
	}
	free(a);
	printf("stream %d\n", rounds);
	return 0;
}
