/* A unit with each way to reach a static variable. Compiled twice, it tells its copies apart. */

#ifndef COPY
#define COPY 1
#endif

int outside(int value);
extern int outside_data;

static volatile char flag;
static volatile int counter;
static int table[4] = { 10, 20, 30, 40 };
static int *volatile cursor = &table[2];
static volatile short last = 7;
int shared = 100;

__attribute__((noinline)) static int helper(int index)
{
	/* An immediate follows the field, and the variable is smaller than it. */
	flag = 1;
	last = 9;
	return table[index - 1]++;
}

__attribute__((noinline)) static int pick(int choice)
{
	switch (choice) {
	case 0: return outside(3);
	case 1: return counter * 5;
	case 2: return *cursor;
	case 3: return last + flag;
	case 4: return shared++;
	case 5: return outside_data;
	default: return COPY;
	}
}

int work(int choice)
{
	counter++;
	return choice < 0 ? helper(-choice) : pick(choice);
}
