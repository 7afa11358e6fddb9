// SPDX-License-Identifier: GPL-2.0
/*
 * The lock on all views' pages. Masked code can trap anywhere, in an NMI too, so its holder runs on
 * the whole kernel, where nothing traps, and takes no lock of the kernel's.
 */

#include <asm/apic.h>
#include <asm/nmi.h>
#include <asm/sync_core.h>
#include <asm/tlbflush.h>

#include "views.h"

unsigned long elfsplit_whole_cr3;

static atomic_t is_locked;

/* Odd while the holder wants all other CPUs to stand still. */
static unsigned int halt_number;
static DEFINE_PER_CPU(unsigned int, obeyed_halt);
static DEFINE_PER_CPU(int, expects_nmi);

/* Runs on the whole kernel. */
static void obey(void)
{
	unsigned int wanted = smp_load_acquire(&halt_number);

	if (!(wanted & 1) || this_cpu_xchg(obeyed_halt, wanted) == wanted)
		return;
	while (smp_load_acquire(&halt_number) == wanted)
		cpu_relax();
	__flush_tlb_all();
	sync_core();
}

/*
 * Turns interrupts off without telling lockdep, whose code may be masked. A holder that calls a
 * function which asks lockdep must tell it first, as elfsplit_poke_text() and the trap do.
 */
struct elfsplit_locked elfsplit_lock_views(void)
{
	struct elfsplit_locked locked = { .irq_flags = native_save_fl() };

	native_irq_disable();
	locked.cr3 = elfsplit_leave_view();
	/* A CPU that waits here may be in an NMI already, and take no other. */
	while (arch_atomic_read(&is_locked) || arch_atomic_xchg(&is_locked, 1)) {
		obey();
		cpu_relax();
	}
	return locked;
}

void elfsplit_unlock_views(struct elfsplit_locked locked)
{
	atomic_set_release(&is_locked, 0);
	elfsplit_return_to_view(locked.cr3);
	if (locked.irq_flags & X86_EFLAGS_IF)
		native_irq_enable();
}

/* Stands still if another CPU wants that. Interrupts are off. */
void elfsplit_obey_halt(void)
{
	unsigned long cr3 = elfsplit_leave_view();

	obey();
	elfsplit_return_to_view(cr3);
}

static int on_nmi(unsigned int type, struct pt_regs *regs)
{
	if (!arch_xchg(raw_cpu_ptr(&expects_nmi), 0))
		return NMI_DONE;
	elfsplit_obey_halt();
	return NMI_HANDLED;
}

/*
 * Stops every other CPU, even one that has interrupts off. An instruction may lie on two pages, and
 * no CPU may see the new first one with the old second. The caller holds the lock.
 */
void elfsplit_halt_others(void)
{
	unsigned int cpu, self = raw_smp_processor_id();
	/* The trap may have come between the two writes that send an interrupt. */
	bool has_two_words = num_online_cpus() > 1 && !x2apic_enabled();
	u32 destination = has_two_words ? apic->read(APIC_ICR2) : 0;

	this_cpu_write(obeyed_halt, halt_number + 1);
	smp_store_mb(halt_number, halt_number + 1);
	for_each_online_cpu(cpu) {
		if (cpu != self && !xchg(per_cpu_ptr(&expects_nmi, cpu), 1))
			apic->send_IPI(cpu, NMI_VECTOR);
	}
	for_each_online_cpu(cpu) {
		while (READ_ONCE(per_cpu(obeyed_halt, cpu)) != halt_number && cpu_online(cpu))
			cpu_relax();
	}
	if (has_two_words)
		apic->write(APIC_ICR2, destination);
}

/* Each CPU goes on with an empty TLB. */
void elfsplit_resume_others(void)
{
	smp_store_release(&halt_number, halt_number + 1);
	__flush_tlb_all();
}

static void flush(void *unused)
{
	__flush_tlb_all();
}

/* Returns when no CPU is in a trap that began before, or has an older entry in its TLB. */
void elfsplit_flush_everywhere(void)
{
	on_each_cpu(flush, NULL, true);
}

int elfsplit_hook_nmi(void)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		per_cpu(expects_nmi, cpu) = 0;
	return register_nmi_handler(NMI_LOCAL, on_nmi, 0, KBUILD_MODNAME);
}

void elfsplit_unhook_nmi(void)
{
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
}
