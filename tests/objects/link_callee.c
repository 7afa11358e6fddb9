#define WITH_GROUP
#include "link.h"

void *plain(void) { calls++; return HERE; }
void *hidden(void) { return HERE; }
__attribute__((weak)) void *overridden(void) { return 0; }
__attribute__((weak)) void *weak(void) { return HERE; }
