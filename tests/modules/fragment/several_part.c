// SPDX-License-Identifier: GPL-2.0

#include "copies.h"
#include "specimen.h"

const char *copy_in_other_file(void)
{
	return THIS_COPY;
}
