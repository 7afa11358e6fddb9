#define WITH_GROUP
#include "link.h"

void *overridden(void) { return HERE; }
