/* Objects that are split one by one, linked, and run in user space. */

/* Each function returns an address in the copy of it that ran. */
#define HERE ({ void *here; __asm__ volatile("lea 0(%%rip), %0; nop" : "=r"(here)); here; })

void *plain(void), *overridden(void), *weak(void), *grouped(void);
__attribute__((visibility("hidden"))) void *hidden(void);
void call_all(void **seen);

/* Common: every object defines it, and it must exist once. */
int calls;

/* Every object that asks brings this function and its jump table in a COMDAT group. */
#ifdef WITH_GROUP
__asm__(".pushsection .text.grouped, \"axG\", @progbits, grouped, comdat\n"
	".globl grouped; .type grouped, @function\n"
	"grouped: xor %eax, %eax; jmp *2f(,%rax,8)\n"
	"1: lea 0(%rip), %rax; ret\n"
	".size grouped, . - grouped\n"
	".section .rodata.grouped, \"aG\", @progbits, grouped, comdat\n"
	"2: .quad 1b\n"
	".popsection");
#endif
