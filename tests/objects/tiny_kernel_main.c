/* Stays unsplit, and prints which copy of each function in tiny_kernel.c has run. */
#include <stdio.h>
#include <stdlib.h>

extern char *places[], direct__hdn[], weak__hdn[], sleeper__hdn[], pointed__hdn[];
extern int count, enter(int is_bound);

void __elfsplit_stack_exhausted(void)
{
	abort();
}

int main(void)
{
	char *copies[] = { direct__hdn, weak__hdn, sleeper__hdn, pointed__hdn };

	for (int is_bound = 0; is_bound <= 1; is_bound++) {
		count = 0;
		printf("%d ", enter(is_bound));
		for (int i = 0; i < count; i++)
			putchar(places[i] > copies[i] && places[i] < copies[i] + 64 ? 'H' : 'b');
		putchar('\n');
	}
	return 0;
}
