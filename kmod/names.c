// SPDX-License-Identifier: GPL-2.0
/*
 * Makes the kernel name moved code. It prints the bare address of what it cannot name, so this also
 * keeps far addresses out of the log where a message says who called.
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include "elfsplit.h"
#include "moving.h"

/* Each takes a buffer and an address. */
static const char *const printers[] = {
	"sprint_symbol", "sprint_symbol_build_id", "sprint_symbol_no_offset",
	"sprint_backtrace", "sprint_backtrace_build_id",
};

static struct kprobe probes[ARRAY_SIZE(printers) + 1];

static int on_printer(struct kprobe *probe, struct pt_regs *regs)
{
	regs->si = elfsplit_loaded_address(regs->si);
	return 0;
}

struct trace {
	bool has_moved;
	/* The frames of the report itself, which end at its trap. */
	unsigned int seen, skipped;
};

static bool find_moved(const struct elfsplit_frame *frame, void *data)
{
	struct trace *trace = data;

	if (frame->has_registers && !trace->skipped)
		trace->skipped = trace->seen;
	trace->seen++;
	trace->has_moved = frame->address != frame->loaded_address || frame->handle;
	return !trace->has_moved;
}

static bool print_frame(const struct elfsplit_frame *frame, void *data)
{
	const char *doubt = frame->is_unreliable ? "? " : "";
	struct trace *trace = data;

	if (trace->skipped) {
		trace->skipped--;
		return true;
	}
	if (frame->has_registers)
		pr_warn(" %s%pS (interrupted)\n", doubt, (void *)frame->loaded_address);
	else
		pr_warn(" %s%pB\n", doubt, (void *)frame->loaded_address);
	return true;
}

/* An oops and a WARN each list the modules once. Their own trace ends at moved code or a fresh stack. */
static int on_report(struct kprobe *probe, struct pt_regs *regs)
{
	struct trace trace = { };

	elfsplit_walk_frames(find_moved, &trace);
	if (trace.has_moved) {
		pr_warn("call trace through moved code:\n");
		elfsplit_walk_frames(print_frame, &trace);
	}
	return 0;
}

static void remove_probes(unsigned int count)
{
	while (count--)
		unregister_kprobe(&probes[count]);
	mutex_lock(&elfsplit_mutex);
	elfsplit_let_ftrace_go();
	mutex_unlock(&elfsplit_mutex);
}

int elfsplit_hook_names(void)
{
	unsigned int i;
	int err;

	mutex_lock(&elfsplit_mutex);
	err = elfsplit_keep_ftrace_on();
	mutex_unlock(&elfsplit_mutex);
	for (i = 0; !err && i < ARRAY_SIZE(probes); i++) {
		if (i < ARRAY_SIZE(printers))
			probes[i] = (struct kprobe) { .symbol_name = printers[i], .pre_handler = on_printer };
		else
			probes[i] = (struct kprobe) { .symbol_name = "print_modules", .pre_handler = on_report };
		err = register_kprobe(&probes[i]);
		if (err) {
			pr_err("cannot probe the kernel's function %s\n", probes[i].symbol_name);
			remove_probes(i);
		}
	}
	return err;
}

void elfsplit_unhook_names(void)
{
	remove_probes(ARRAY_SIZE(probes));
}
