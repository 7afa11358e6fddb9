/* Stays as it is, refuses every word that tiny_writers.c loads, and prints what happens there. */
#include <stdio.h>
#include <stdlib.h>

typedef void callback(void);

extern callback *words[4], own;
extern void enter(int is_bound);

static const char *separator = "";

void __elfsplit_stack_exhausted(void) { abort(); }
callback *find(void) { abort(); }
void target(void) { printf(" called"); }
static void refused(void) { printf(" refused"); }

void begin(const char *name)
{
	printf("%s%s:", separator, name);
	separator = "\n";
	for (int i = 0; i < 4; i++)
		words[i] = target;
}

void on_load(void **stack)
{
	printf(" load %td,", (callback **)stack[0] - words);
	stack[0] = refused;
}

/* Above the word's address lie the return address, the saved %rax and the value. */
void on_note(void **stack)
{
	printf(" note %td%s,", (callback **)stack[0] - words, stack[3] == own ? "" : " of something else");
}

int main(void)
{
	enter(0);
	enter(1);
	putchar('\n');
	return 0;
}
