// SPDX-License-Identifier: GPL-2.0
/* How much the kernel's string functions are about to write. */

#include <linux/ctype.h>

#include "isolation.h"

/* More than any capability covers. */
#define UNBOUNDED (ELFSPLIT_MAX_BYTES + 1)

/* A va_list, as the x86-64 ABI lays it out. */
struct arguments {
	u32 next_register, next_vector;
	const u64 *stack, *registers;
};

static char char_at(unsigned long address)
{
	return elfsplit_load(address, 1);
}

unsigned long elfsplit_string_length(unsigned long text)
{
	unsigned long length = 0;

	while (length < UNBOUNDED && char_at(text + length))
		length++;
	return length;
}

static __printf(1, 0) unsigned long measure(const char *format, va_list arguments)
{
	return vsnprintf(NULL, 0, format, arguments);
}

/* The length of what sprintf() makes of a call's arguments from the given one on. */
unsigned long elfsplit_formatted(const struct elfsplit_call *call, unsigned long format, unsigned long first)
{
	unsigned long in_registers = min_t(unsigned long, first, ELFSPLIT_RESULT);
	union {
		struct arguments parts;
		va_list list;
	} arguments = {
		{ 8 * in_registers, 0, call->stack + first - in_registers, call->registers }
	};

	return char_at(format) ? measure((const char *)format, arguments.list) : 0;
}

/* Reads what follows a % in the format of sscanf(), and gives the bytes that it stores. */
static unsigned long conversion(unsigned long *format)
{
	unsigned long width = 0, size = sizeof(int);
	char c;

	while (isdigit(c = char_at((*format)++)))
		width = min(10 * width + c - '0', UNBOUNDED);
	for (; c == 'h' || c == 'l' || c == 'L' || c == 'z'; c = char_at((*format)++))
		size = c == 'h' ? max(size / 2, 1UL) : sizeof(long);
	switch (c) {
	case '\0':
		--*format;
		return 0;
	case 'c':
		return width ?: 1;
	case '[':
		while (char_at(*format) && char_at((*format)++) != ']')
			;
		fallthrough;
	case 's':
		return width ? width + 1 : UNBOUNDED;
	default:
		return size;
	}
}

/* The bytes that sscanf() stores through its argument with this index; 0 past the last. */
unsigned long elfsplit_scanned(unsigned long format, unsigned long index)
{
	unsigned long size;
	char c;

	while ((c = char_at(format++))) {
		if (c != '%')
			continue;
		c = char_at(format);
		if (c == '%' || c == '*') {
			format++;
			continue;
		}
		size = conversion(&format);
		if (!index--)
			return size;
	}
	return 0;
}
