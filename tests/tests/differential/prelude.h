/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Comes before the generated programs. They use no library, and nothing that they print depends on an address. */
#include <stdarg.h>

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

struct pair {
	u32 low, high;
};

struct block {
	u32 words[10];
};

#define APART static __attribute__((noinline))

/* Bounds the calls of one program. */
static u32 fuel;

APART u32 fold(const u32 *words, u32 count)
{
	u32 sum = 0;

	while (count--)
		sum = sum * 31 + *words++;
	return sum;
}

APART void stir(u32 *word, u32 value)
{
	*word = *word * 33 ^ value;
}

APART u32 sum_of(u32 count, ...)
{
	va_list numbers;
	u32 sum = 0;

	va_start(numbers, count);
	while (count--)
		sum = sum * 7 + va_arg(numbers, u32);
	va_end(numbers);
	return sum;
}

APART __attribute__((cold)) u32 rarely(u32 value)
{
	return ~value * 5;
}

APART struct block block_of(u32 value)
{
	struct block block = { { value } };

	block.words[value % 10] += value >> 3;
	return block;
}

APART u32 weigh(struct block block, struct pair pair)
{
	return block.words[pair.low % 10] + block.words[0] + pair.high;
}

APART u32 varying(u32 value)
{
	u32 count = value % 7 + 1, words[count];

	for (u32 i = 0; i < count; i++)
		words[i] = value + i;
	return fold(words, count);
}
