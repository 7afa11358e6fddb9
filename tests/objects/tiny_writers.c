/* The ways in which a kernel comes by a function that it calls. tiny_writers_main.c runs them. */

#define FUNCTION __attribute__((noipa))

typedef void callback(void);

extern void begin(const char *name), target(void);
extern callback *find(void);

callback *words[4];
int count;

FUNCTION void own(void) { count++; }
FUNCTION void direct(callback **table) { table[1](); }
FUNCTION void returned(void) { find()(); }
FUNCTION __attribute__((section(".noinstr.text"))) void forbidden(callback **table) { table[1](); }

FUNCTION void chosen(callback **table, int is_first)
{
	callback *function;

	if (is_first) {
		function = table[0];
		count++;
	} else {
		function = table[2];
		own();
	}
	own();
	function();
}

/* By the time of the call, the word holds something else. */
FUNCTION void kept(callback **table)
{
	callback *function = table[3];

	table[3] = 0;
	own();
	function();
}

static FUNCTION void call(int unused, callback *function) { function(); }
static FUNCTION void pass_on(callback *function) { call(0, function); }
FUNCTION void passed(callback **table) { pass_on(table[2]); }

static FUNCTION void open_to_all(callback *function) { function(); }
void (*escaped)(callback *) = open_to_all;

/* The flags are live across the load. */
FUNCTION void compared(callback **table, int skips)
{
	callback *function;
	_Bool is_zero;

	asm("test %2, %2\nmov %3, %0" : "=r"(function), "=@ccz"(is_zero) : "r"(skips), "m"(table[1]));
	if (is_zero)
		function();
}

static callback *const constants[] = { target, own };
FUNCTION void constant(long index) { constants[index](); }

static FUNCTION void set(callback **word, callback *function) { *word = function; }
FUNCTION void set_other(void **word, void *data) { *word = data; }

FUNCTION void stored(callback **table)
{
	table[3] = own;
	set(table, own);
	set_other((void **)&table[1], &count);
}

FUNCTION void enter(int is_bound)
{
	if (is_bound)
		asm volatile("1: nop\n.pushsection .discard.split_crossings\n.long 1b - .\n.popsection" ::: "memory");
	begin("direct");
	direct(words);
	begin("chosen");
	chosen(words, 0);
	begin("chosen");
	chosen(words, 1);
	begin("kept");
	kept(words);
	begin("passed");
	passed(words);
	begin("compared");
	compared(words, 0);
	begin("constant");
	constant(0);
	begin("stored");
	stored(words);
}

/* The routines tell tiny_writers_main.c what they are given, and leave ZF clear. */
asm(".macro ROUTINE name\n.globl \\name\n.type \\name, @function\n\\name:\n.endm\n"
    ".macro CALL_C function\n"
    ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp\npush %\\r\n.endr\n"
    "mov %rsp, %rbp\nlea 80(%rsp), %rdi\nand $-16, %rsp\ncall \\function\ntest %rsp, %rsp\nmov %rbp, %rsp\n"
    ".irp r, rbp, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax\npop %\\r\n.endr\n.endm\n"
    ".text\n"
    ".irp word, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n"
    "ROUTINE __elfsplit_load_\\word\npush %\\word\nCALL_C on_load\npop %\\word\nret\n"
    ".size __elfsplit_load_\\word, . - __elfsplit_load_\\word\n.endr\n"
    "ROUTINE __elfsplit_note\npush %rax\nCALL_C on_note\npop %rax\nret\n.size __elfsplit_note, . - __elfsplit_note\n"
    "ROUTINE __elfsplit_alternate\nret\n.size __elfsplit_alternate, . - __elfsplit_alternate\n");
