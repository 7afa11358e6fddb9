/* Calls both copies of steps_unit.c in turn, so that the output shows which data they share. */

#include <stdio.h>

int work(int choice), work__hdn(int choice);
int outside_data = 55;

int outside(int value) { return value + 1000; }
int outside__hdn(int value) { return value + 2000; }

int main(void)
{
	static const int choices[] = { 3, -1, -3, -4, 0, 1, 2, 3, 4, 5, 6 };

	for (unsigned i = 0; i < sizeof(choices) / sizeof(*choices); i++) {
		printf("%d/", work(choices[i]));
		printf("%d ", work__hdn(choices[i]));
	}
	return 0;
}
