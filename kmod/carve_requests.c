// SPDX-License-Identifier: GPL-2.0
/*
 * Checks what a program asks for against the site that it names, and does it. An access that faults
 * fails the call. The request is the kernel's own copy, and becomes the reply.
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include "carving.h"

#define MAX_RANGE SZ_256M

/* One instruction, which leaves has_faulted set if it faults. */
#define TRY(instruction, outputs...) \
	asm volatile("1: " instruction "; xor %k0, %k0\n2:" _ASM_EXTABLE(1b, 2b) \
		     : "+r" (has_faulted), outputs : [at] "r" (address) : "memory", "cc")

#define TRY_BY_SIZE(name, before, after, outputs...) do {		\
	if (size == 8)							\
		TRY(name " " before "%q[value]" after, outputs);	\
	else if (size == 4)						\
		TRY(name " " before "%k[value]" after, outputs);	\
	else if (size == 2)						\
		TRY(name " " before "%w[value]" after, outputs);	\
	else								\
		TRY(name " " before "%b[value]" after, outputs);	\
} while (0)

/* These use the original's width, as a device may need that. */
static bool load(unsigned long address, unsigned int size, u64 *result)
{
	int has_faulted = 1;
	u64 value = 0;

	TRY_BY_SIZE("mov", "(%[at]), ", "", [value] "+r" (value));
	*result = value;
	return !has_faulted;
}

static bool store(unsigned long address, unsigned int size, u64 value)
{
	int has_faulted = 1;

	TRY_BY_SIZE("mov", "", ", (%[at])", [value] "+r" (value));
	return !has_faulted;
}

static bool exchange(unsigned long address, unsigned int size, u64 *old, u64 value)
{
	int has_faulted = 1;

	TRY_BY_SIZE("lock cmpxchg", "", ", (%[at])", [value] "+r" (value), "+a" (*old));
	return !has_faulted;
}

#define REPEAT(instruction, count) ({								\
	unsigned long left = (count);								\
												\
	asm volatile("1: rep " instruction "\n2:" _ASM_EXTABLE(1b, 2b)				\
		     : "+D" (to), "+S" (from), "+c" (left) : "a" (pattern) : "memory");		\
	!left;											\
})

static bool copy(unsigned long to, unsigned long from, unsigned long size)
{
	u64 pattern = 0;

	if (to - from >= size)
		return REPEAT("movsq", size / 8) && REPEAT("movsb", size % 8);
	while (size--) {
		if (!load(from + size, 1, &pattern) || !store(to + size, 1, pattern))
			return false;
	}
	return true;
}

static bool fill(unsigned long to, u64 pattern, unsigned int width, unsigned long size)
{
	unsigned long from = 0, i;

	for (pattern &= U64_MAX >> (64 - 8 * width); width < 8; width *= 2)
		pattern |= pattern << 8 * width;
	if (!REPEAT("stosq", size / 8))
		return false;
	for (i = 0; i < size % 8; i++) {
		if (!store(to + i, 1, pattern >> 8 * i))
			return false;
	}
	return true;
}

static const struct elfsplit_site *site_of(const struct elfsplit_upcall *call)
{
	return &call->carved->sites[call->request.site];
}

static unsigned long address_of(const struct elfsplit_upcall *call)
{
	const struct elfsplit_site *site = site_of(call);

	if (likely(!(site->flags & ELFSPLIT_SITE_BITS)))
		return call->request.address;
	return call->request.address + ((sign_extend64(call->request.bit, 8 * site->size - 1) >> 3) & -(long)site->size);
}

static bool writes(const struct elfsplit_upcall *call)
{
	u8 kind = site_of(call)->kind;

	return kind == ELFSPLIT_SITE_STORE || (kind == ELFSPLIT_SITE_UPDATE && call->request.commits);
}

static unsigned long range_size(const struct elfsplit_upcall *call)
{
	const struct elfsplit_site *site = site_of(call);
	const u64 *registers = call->request.registers;

	if (site->kind >= ELFSPLIT_SITE_COPY)
		return registers[ELFSPLIT_RDX];
	return site->size * (site->flags & ELFSPLIT_SITE_REPEATS ? min_t(u64, registers[ELFSPLIT_RCX], MAX_RANGE + 1) : 1);
}

static int check_address(struct elfsplit_upcall *call, u32 operand, unsigned long start, unsigned long size,
			 bool is_range)
{
	if (likely(elfsplit_is_pointer(start) && size <= MAX_RANGE && elfsplit_reaches(call, operand, start, size, is_range)))
		return 0;
	if (start + SZ_1M < SZ_2M)
		return elfsplit_refuse(call, "it uses a null or error pointer", 0);
	return elfsplit_refuse(call, "it was not given the memory", start);
}

static void note_passed_on(struct elfsplit_upcall *call, unsigned long value)
{
	struct module *module = call->carved->module;

	call->has_lent_module |= module && within_module(value, module);
}

static int check_value(struct elfsplit_upcall *call, u32 operand, unsigned long value)
{
	if (!elfsplit_is_pointer(value))
		return 0;
	if (!elfsplit_may_give(call, operand, value))
		return elfsplit_refuse(call, "it passes on a pointer that it was not given", value);
	note_passed_on(call, value);
	return 0;
}

/* A variadic function saves registers that hold anything. Its own stack may have them, as if they were pushed. */
static int check_stored(struct elfsplit_upcall *call, const struct elfsplit_site *site)
{
	struct elfsplit_message *request = &call->request;
	unsigned long address = address_of(call);

	if (!elfsplit_is_mirrored(call->mirror, address) || address % sizeof(u64))
		return check_value(call, site->operands + 1, request->value);
	if (elfsplit_may_give(call, site->operands + 1, request->value)) {
		note_passed_on(call, request->value);
	} else {
		request->value = elfsplit_stack_word(call, request->value);
		call->own_word = (u64 *)address;
	}
	return 0;
}

static int check_call(struct elfsplit_upcall *call, const struct elfsplit_site *site)
{
	const struct elfsplit_carved *carved = call->carved;
	struct elfsplit_message *request = &call->request;
	unsigned int i;

	if (site->kind != ELFSPLIT_SITE_INDIRECT) {
		request->address = carved->places[carved->sources[carved->operands[site->operands]].origin - ELFSPLIT_FROM_PLACE].start;
		if (!request->address)
			return elfsplit_refuse(call, "it calls init code that is gone", 0);
	} else if (check_address(call, site->operands, request->address, 0, false)) {
		return -EPERM;
	}
	for (i = 0; i < site->registers; i++) {
		/* It may be a small number that was written over a pointer. */
		if (site->dead >> i & 1 && !elfsplit_may_give(call, site->operands + 1 + i, request->registers[i]))
			request->registers[i] = (u32)request->registers[i];
		else if (!(site->dead >> i & 1) && check_value(call, site->operands + 1 + i, request->registers[i]))
			return -EPERM;
	}
	return 0;
}

/* Returns 0 if the request may be served. */
int elfsplit_check_site(struct elfsplit_upcall *call)
{
	const struct elfsplit_site *site = site_of(call);
	const u64 *registers = call->request.registers;
	unsigned long size;

	switch (site->kind) {
	case ELFSPLIT_SITE_LOAD ... ELFSPLIT_SITE_UPDATE:
		return check_address(call, site->operands, address_of(call), site->size, false) ?:
		       writes(call) && site->size == 8 ? check_stored(call, site) : 0;
	case ELFSPLIT_SITE_MOVS ... ELFSPLIT_SITE_FILL:
		size = range_size(call);
		if (size && check_address(call, site->operands + 1 + ELFSPLIT_RDI, registers[ELFSPLIT_RDI], size, true))
			return -EPERM;
		if (site->kind == ELFSPLIT_SITE_STOS && site->size == 8)
			return check_value(call, site->operands + 1 + ELFSPLIT_RAX, registers[ELFSPLIT_RAX]);
		if (!size || site->kind == ELFSPLIT_SITE_STOS || site->kind == ELFSPLIT_SITE_FILL)
			return 0;
		return check_address(call, site->operands + 1 + ELFSPLIT_RSI, registers[ELFSPLIT_RSI], size, true);
	case ELFSPLIT_SITE_WARN:
		return 0;
	case ELFSPLIT_SITE_BUG:
		return elfsplit_refuse(call, "it has met a BUG, or a check of the compiler's has failed", 0);
	default:
		return check_call(call, site);
	}
}

/* The number of the moved function with this address, or -1. */
static int moved_function_at(const struct elfsplit_carved *carved, unsigned long address)
{
	int i = carved->module && within_module(address, carved->module) ? carved->carving->function_count : 0;

	while (i-- && elfsplit_stub_of(carved, i) != (void *)address)
		;
	return i;
}

/* A function of the kernel runs in the task that has called the module. Only that can set its own state. */
bool elfsplit_needs_caller(const struct elfsplit_upcall *call)
{
	u8 kind = site_of(call)->kind;

	if (kind <= ELFSPLIT_SITE_UPDATE)
		return call->request.address == (unsigned long)&call->caller->__state;
	return kind == ELFSPLIT_SITE_CALL ||
	       (kind == ELFSPLIT_SITE_INDIRECT && moved_function_at(call->carved, call->request.address) < 0);
}

static int serve_access(struct elfsplit_upcall *call, const struct elfsplit_site *site)
{
	struct elfsplit_message *request = &call->request;
	unsigned long address = address_of(call);
	u64 old = call->loaded;

	if (!writes(call)) {
		if (!load(address, site->size, &request->value))
			return elfsplit_refuse(call, "its load faults", address);
		call->loaded = request->value;
		/* What the program has put on its stack is no gift of the kernel's. */
		if (site->size < 8 || (elfsplit_is_mirrored(call->mirror, address) && elfsplit_is_pointer(request->value) &&
				       !elfsplit_is_known(call, request->value)))
			return ELFSPLIT_GO_ON;
		return elfsplit_grant(call, ELFSPLIT_FROM_SITE(request->site), request->value);
	}
	call->has_effects = true;
	if (unlikely(call->hold_count) && !elfsplit_is_mirrored(call->mirror, address))
		elfsplit_pass_holds(call, 0, &request->value, 1);
	if (site->flags & ELFSPLIT_SITE_LOCKED ? !exchange(address, site->size, &old, request->value) :
						 !store(address, site->size, request->value))
		return elfsplit_refuse(call, "its store faults", address);
	return old == call->loaded ? ELFSPLIT_GO_ON : ELFSPLIT_RETRY;
}

static int serve_range(struct elfsplit_upcall *call, const struct elfsplit_site *site)
{
	u64 *registers = call->request.registers, to = registers[ELFSPLIT_RDI];
	unsigned long size = range_size(call);
	bool is_done;

	call->has_effects |= !elfsplit_is_mirrored(call->mirror, to);
	if (site->kind == ELFSPLIT_SITE_STOS)
		is_done = fill(to, registers[ELFSPLIT_RAX], site->size, size);
	else if (site->kind == ELFSPLIT_SITE_FILL)
		is_done = fill(to, registers[ELFSPLIT_RSI], 1, size);
	else
		is_done = copy(to, registers[ELFSPLIT_RSI], size);
	if (!is_done)
		return elfsplit_refuse(call, "its copy or fill faults", to);
	if (site->kind >= ELFSPLIT_SITE_COPY) {
		registers[ELFSPLIT_RAX] = to;
		return ELFSPLIT_GO_ON;
	}
	registers[ELFSPLIT_RDI] += size;
	registers[ELFSPLIT_RSI] += site->kind == ELFSPLIT_SITE_MOVS ? size : 0;
	registers[ELFSPLIT_RCX] = site->flags & ELFSPLIT_SITE_REPEATS ? 0 : registers[ELFSPLIT_RCX];
	return ELFSPLIT_GO_ON;
}

/* A call through a pointer that stays in the program. */
static int serve_entry(struct elfsplit_upcall *call, u32 function)
{
	unsigned int i;

	for (i = 0; i < call->carved->functions[function].registers; i++) {
		if (elfsplit_grant(call, ELFSPLIT_FROM_ARGUMENT(function, i), call->request.registers[i]))
			return -EPERM;
	}
	call->request.value = function;
	return ELFSPLIT_ENTER;
}

/* The program could not run now. Whatever the function has locked stays locked. */
static int leave_atomic_context(struct elfsplit_upcall *call)
{
	elfsplit_leave_sections(0, 0);
	local_irq_enable();
	call->has_lent_module = true;
	return elfsplit_refuse(call, "a function that it calls has returned in atomic context", 0);
}

static int serve_call(struct elfsplit_upcall *call, const struct elfsplit_site *site)
{
	static const u8 results[] = { ELFSPLIT_RAX, ELFSPLIT_RDX, ELFSPLIT_RCX };
	struct elfsplit_message *request = &call->request;
	bool is_timed = site->kind != ELFSPLIT_SITE_LIBRARY;
	u64 registers[ELFSPLIT_REGISTERS] = {};
	unsigned int i;

	if (site->kind == ELFSPLIT_SITE_INDIRECT && !elfsplit_is_function(call->carved, request->address))
		return elfsplit_refuse(call, "it calls what is no function", request->address);
	for (i = 0; i < site->registers; i++)
		registers[i] = request->registers[i];
	if (unlikely(call->hold_count))
		elfsplit_pass_holds(call, site->hold, registers, site->registers);
	call->has_effects = true;
	if (is_timed)
		elfsplit_charge(call, call->since);
	elfsplit_invoke(request->address, registers, site->size ? call->passed : NULL);
	if (is_timed)
		call->since = elfsplit_read_meter();
	if (unlikely(preempt_count() || irqs_disabled() || rcu_preempt_depth()))
		return leave_atomic_context(call);
	if (site->hold)
		elfsplit_take_hold(call, site->hold, request->registers[ELFSPLIT_RDI], registers[ELFSPLIT_RAX]);
	for (i = 0; i < elfsplit_results_of(site); i++) {
		request->registers[results[i]] = registers[results[i]];
		/* With all three it is no C function, and the others may be anything. */
		if ((!i || elfsplit_results_of(site) == 2) &&
		    elfsplit_grant(call, ELFSPLIT_FROM_SITE(request->site), registers[results[i]]))
			return -EPERM;
	}
	return ELFSPLIT_GO_ON;
}

/* Does a request that has passed its check, and logs the reply. */
int elfsplit_serve_request(struct elfsplit_upcall *call)
{
	const struct elfsplit_carved *carved = call->carved;
	const struct elfsplit_site *site = site_of(call);
	int answer = elfsplit_reserve_reply(call), function;

	if (answer)
		return answer;
	if (site->kind <= ELFSPLIT_SITE_UPDATE)
		answer = serve_access(call, site);
	else if (site->kind <= ELFSPLIT_SITE_FILL)
		answer = serve_range(call, site);
	else if (site->kind == ELFSPLIT_SITE_WARN)
		pr_warn_ratelimited("%s-user has met a WARN at offset %#x of %ps\n", carved->name, site->offset,
				    elfsplit_stub_of(carved, site->function));
	else if (site->kind == ELFSPLIT_SITE_INDIRECT && (function = moved_function_at(carved, call->request.address)) >= 0)
		answer = serve_entry(call, function);
	else
		answer = serve_call(call, site);
	return answer < 0 ? answer : elfsplit_log_reply(call, answer);
}
