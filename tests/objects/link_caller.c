#include "link.h"

void call_all(void **seen)
{
	calls++;
	seen[0] = plain();
	seen[1] = hidden();
	seen[2] = overridden();
	seen[3] = weak();
	seen[4] = grouped();
}
