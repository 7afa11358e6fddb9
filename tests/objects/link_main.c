/* Enters the hardened copy by its name. No gate opens here, so the companion's symbols go unused. */
#include <stdio.h>

#include "link.h"

char __elfsplit_bound, __elfsplit_context, __elfsplit_gate, __elfsplit_gate_pushed;
char __elfsplit_stack_exhausted;
void call_all__hdn(void **seen);

int main(void)
{
	void *seen[5];

	call_all__hdn(seen);
	for (int i = 0; i < 5; i++)
		printf("%p\n", seen[i]);
	return calls != 2;
}
