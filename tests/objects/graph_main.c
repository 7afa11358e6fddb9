/* Shapes whose call graph is known. Linked with graph_twin.c; never run. */

#define KEPT __attribute__((noipa))

void *memcpy(void *to, const void *from, unsigned long length);
unsigned long strlen(const char *text);
__attribute__((cold)) void kernel_complain(int);
void *kernel_allocate(void);
void kernel_register(int (*callback)(int));

static KEPT int twin(int x) { return x + 1; }
static KEPT int only_when_cold(int x) { return x + 2; }
KEPT int calls_twin(int x) { return twin(x) * 3; }
KEPT int tail_calls(int x) { return calls_twin(x + 1); }
KEPT int uses_library(char *to, char *from, long n) { return strlen(memcpy(to, from, n)) + 1; }
KEPT int recurses(int x) { return x < 2 ? x : recurses(x - 1) ^ recurses(x - 2) / 3; }

KEPT int has_cold_part(int x)
{
	if (x == 77) {
		kernel_complain(x);
		return only_when_cold(x) * 5;
	}
	return x;
}

KEPT int switches(int x, volatile int *p)
{
	switch (x) {
	case 0: return p[3];
	case 1: return p[1] * 7;
	case 2: return p[9] - 4;
	case 3: p[2] = 8; return 1;
	case 4: return p[5] ^ p[6];
	case 5: return -p[7];
	}
	return 0;
}

/* Fields, one of them in a member and filled by a copy. */
struct operations { int (*start)(int), (*stop)(int), (*others[38])(int); };
struct hardware { long registers[9]; struct operations operations; };
struct device { long padding[40]; int (*receive)(int), (*transmit)(int); struct hardware hardware; };

static KEPT int receive_fast(int x) { return x + 3; }
static KEPT int receive_slow(int x) { return x + 4; }
static KEPT int transmit(int x) { return x + 5; }
static KEPT int start(int x) { return x + 6; }
static KEPT int stop(int x) { return x + 7; }
static KEPT int for_the_kernel(int x) { return x + 8; }
static const struct operations operations = { start, stop };

static KEPT void set_transmit(struct device *device, int (*function)(int)) { device->transmit = function; }
static KEPT void set_operations(struct device *device, const struct operations *from) { device->hardware.operations = *from; }
static KEPT int stops(struct hardware *hardware) { return hardware->operations.stop(1) + 1; }

KEPT void probes(int is_fast)
{
	struct device *device = kernel_allocate();

	device->receive = is_fast ? receive_fast : receive_slow;
	set_transmit(device, transmit);
	set_operations(device, &operations);
	kernel_register(for_the_kernel);
}

KEPT int interrupts(struct device *device) { return device->receive(1); }
KEPT int sends(struct device *device) { return device->transmit(1) + 1; }
KEPT int removes(struct device *device) { return stops(&device->hardware) + 1; }

/* An argument, and an array of structures. */
static KEPT int visit(int x) { return x + 9; }
static KEPT int walks(int (*visitor)(int)) { return visitor(1) + visitor(2); }
KEPT int starts_walk(void) { return walks(visit) + 1; }

static KEPT int detect_a(int x) { return x + 10; }
static KEPT int detect_b(int x) { return x + 11; }
static KEPT int init_a(int x) { return x + 12; }
static const struct { const char *name; int (*detect)(int), (*init)(int); } protocols[] = {
	{ "a", detect_a, init_a }, { "b", detect_b },
};
KEPT int detects(long index) { return protocols[index].detect(1) + 1; }

/* Ring 0, and what only looks like it. */
KEPT void writes_port(void) { asm volatile("outb %al, $0x80"); }
KEPT void masks_interrupts(void) { asm volatile("nop; cli"); }
KEPT void disables_preemption(void) { asm volatile("incl %gs:__preempt_count(%rip)"); }
KEPT void reads_per_cpu(void) { asm volatile("movq %%gs:statistics(%%rip), %%rax" ::: "rax"); }
KEPT void calls_hypervisor(void) { asm volatile("call *pv_ops+8(%rip)"); }
__attribute__((section(".noinstr.text"))) KEPT void takes_no_trap(void) { asm volatile("nop"); }
KEPT void reads_current(void) { asm volatile("movq %%gs:current_task(%%rip), %%rax" ::: "rax"); }
KEPT void reads_canary(void) { asm volatile("movq %%gs:0x28, %%rax" ::: "rax"); }

KEPT void reads_user(void)
{
	asm volatile("1: movl (%%rdi), %%eax; 2:\n"
		     ".pushsection __ex_table, \"a\"; .long 1b - ., 2b - ., 3; .popsection" ::: "rax");
}

#define BEHIND_JUMP_LABEL(key) \
	asm goto("1: .byte 0x66, 0x90\n" \
		 ".pushsection __jump_table, \"aw\"; .long 1b - ., %l[on] - .; .quad " key " - .; .popsection" \
		 :::: on); \
	return; \
on:	asm volatile("incl %gs:__preempt_count(%rip)")

KEPT void has_tracepoint(void) { BEHIND_JUMP_LABEL("__tracepoint_event + 8"); }
KEPT void has_static_key(void) { BEHIND_JUMP_LABEL("feature_key"); }
