/* A second static function named twin, and functions whose source lines are known. */

#include "graph_twin.h"

int kernel_work(int);

static __attribute__((noipa)) int twin(int x) { return kernel_work(x) + 1; }
int calls_other_twin(int x) { return twin(x) * 3; }

void five_lines(volatile int *p)
{
	p[0] = 1;

	/* Neither this line nor the empty one counts. */
	from_header(p);
	p[1] = 2;
}
