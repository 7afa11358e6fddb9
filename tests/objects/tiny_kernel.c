/* The shapes that matter in a whole kernel, as a program. Each function notes where it ran. */

#define CROSS_IF(condition) do {						\
	if (condition)								\
		asm volatile("1: nop\n.pushsection .discard.split_crossings\n"	\
			     ".long 1b - .\n.popsection" ::: "memory");		\
} while (0)

#define NOTE_PLACE() asm volatile("lea 0(%%rip), %0" : "=r"(places[count++]))
#define FUNCTION __attribute__((noipa))

void *places[8];
int count;

FUNCTION void direct(void) { NOTE_PLACE(); }
FUNCTION __attribute__((weak)) void weak(void) { NOTE_PLACE(); }
FUNCTION void pointed(void) { NOTE_PLACE(); }
FUNCTION __attribute__((section(".sched.text"))) void sleeper(void) { NOTE_PLACE(); }

void (*volatile pointer)(void) = pointed;

FUNCTION int work(void)
{
	void (*function)(void) = pointer;

	direct();
	weak();
	sleeper();
	function();
	return function == pointed;
}

FUNCTION __attribute__((section(".noinstr.text"))) int relayed(void)
{
	return work() + 1;
}

FUNCTION __attribute__((section(".noinstr.text"))) int enter(int is_bound)
{
	CROSS_IF(is_bound);
	return relayed() + 1;
}

/* Trusts every target, as only a test can. */
asm(".text\n.globl __elfsplit_alternate\n.type __elfsplit_alternate, @function\n"
    "__elfsplit_alternate: mov -8(%r11), %r11\nret\n.size __elfsplit_alternate, . - __elfsplit_alternate\n");
