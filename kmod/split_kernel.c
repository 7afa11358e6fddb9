// SPDX-License-Identifier: GPL-2.0
/* Only in a split kernel: what the hooks of kernel/split.patch call. */

#include <linux/elf.h>
#include <linux/irq.h>
#include <linux/kallsyms.h>
#include <asm/hw_irq.h>
#include <asm/sections.h>

#include "elfsplit.h"

/* One for each stretch of hardened code. */
extern const struct elfsplit_descriptor __start_elfsplit[], __stop_elfsplit[];

DEFINE_STATIC_KEY_FALSE(elfsplit_binds_interrupts);
DEFINE_STATIC_KEY_FALSE(elfsplit_binds_interfaces);

const struct elfsplit_descriptor *elfsplit_kernel_descriptor(void)
{
	return __start_elfsplit;
}

bool elfsplit_is_hardened_kernel(unsigned long address)
{
	const struct elfsplit_descriptor *descriptor;

	for (descriptor = __start_elfsplit; descriptor < __stop_elfsplit; descriptor++) {
		if (address >= descriptor->hardened_start && address < descriptor->hardened_end)
			return true;
	}
	return false;
}

/* The hardened copy of one of the kernel's functions, or else the address itself. */
void *elfsplit_copy_of(void *function)
{
	void **alternate = function - ELFSPLIT_FUNCTION_PADDING - sizeof(long);
	unsigned long *label;

	if (!is_kernel_text((unsigned long)alternate) ||
	    !elfsplit_is_hardened_kernel((unsigned long)*alternate))
		return function;
	label = *alternate - ELFSPLIT_FUNCTION_PADDING - 2 * sizeof(long);
	return *label == (unsigned long)~__start_elfsplit->inverted_label ? *alternate : function;
}

#ifdef CONFIG_X86_64

/* Where a static or paravirtual call at site has to go for function. */
void *elfsplit_target_from(const void *site, void *function)
{
	bool is_hardened;

	rcu_read_lock();
	is_hardened = elfsplit_is_hardened((unsigned long)site);
	rcu_read_unlock();
	return is_hardened ? elfsplit_copy_of(function) : function;
}

/* Makes a split module's hardened code call the kernel's. Its text is still writable. */
void elfsplit_link(const Elf64_Shdr *sections, const char *names, unsigned int relocations)
{
	const Elf64_Shdr *table = &sections[relocations], *code = &sections[table->sh_info];
	const Elf64_Rela *relocation = (const Elf64_Rela *)table->sh_addr;
	const Elf64_Rela *end = relocation + table->sh_size / sizeof(*relocation);

	if (strcmp(names + code->sh_name, ".text.hdn"))
		return;
	for (; relocation < end; relocation++) {
		s32 *field = (s32 *)(code->sh_addr + relocation->r_offset);
		void *next = field + 1;

		if (ELF64_R_TYPE(relocation->r_info) == R_X86_64_PLT32)
			*field = elfsplit_copy_of(next + *field) - next;
	}
}

/* vector is negative for the interrupts that have no number. */
bool elfsplit_vector_is_bound(int vector)
{
	struct irq_desc *desc = vector < 0 ? NULL : __this_cpu_read(vector_irq[vector]);

	return READ_ONCE(elfsplit_all) ||
	       (!IS_ERR_OR_NULL(desc) && elfsplit_list_has(&elfsplit_irqs, irq_desc_get_irq(desc)));
}

#else

/* Loads the hardened copy's address for each import that elfsplit has marked as only called. */
static void link_calls(const Elf32_Shdr *table, const Elf32_Sym *symbols, void *code)
{
	const Elf32_Rel *relocation = (const Elf32_Rel *)table->sh_addr;
	const Elf32_Rel *end = relocation + table->sh_size / sizeof(*relocation);

	for (; relocation < end; relocation++) {
		const Elf32_Sym *symbol = &symbols[ELF32_R_SYM(relocation->r_info)];
		u32 *word = code + relocation->r_offset, copy;

		if (symbol->st_shndx != SHN_UNDEF || ELF32_ST_TYPE(symbol->st_info) != STT_FUNC)
			continue;
		copy = (u32)elfsplit_copy_of((void *)symbol->st_value);
		if (ELF32_R_TYPE(relocation->r_info) == R_MIPS_HI16)
			*word = (*word & 0xffff0000) | (copy + 0x8000) >> 16;
		else if (ELF32_R_TYPE(relocation->r_info) == R_MIPS_LO16)
			*word = (*word & 0xffff0000) | (copy & 0xffff);
	}
}

/* Makes a split module's hardened code call the kernel's. The caches are flushed after this. */
void elfsplit_link_imports(const Elf32_Shdr *sections, const char *names, unsigned int count)
{
	const Elf32_Shdr *table, *code;

	for (table = sections; table < sections + count; table++) {
		if (table->sh_type != SHT_REL || table->sh_info >= count || table->sh_link >= count)
			continue;
		code = &sections[table->sh_info];
		if (!strcmp(names + code->sh_name, ".text.hdn"))
			link_calls(table, (const Elf32_Sym *)sections[table->sh_link].sh_addr,
				   (void *)code->sh_addr);
	}
}

#endif

/* The current task has new credentials. */
void elfsplit_note_creds(void)
{
	elfsplit_rebind_user(current);
	elfsplit_refresh_this_cpu();
}

/* Whether what a device has received must go through elfsplit_receive() yet. */
bool elfsplit_claims(const struct net_device *device)
{
	return device && softirq_count() && !(this_cpu_read(__elfsplit_context) & ELFSPLIT_FOR_POLL) &&
	       elfsplit_interface_is_listed(device);
}

/* Calls function(first, second) hardened, as a poll. Softirqs are off. */
int elfsplit_receive(void *first, void *second, void *function)
{
	int result;

	this_cpu_or(__elfsplit_context, ELFSPLIT_FOR_POLL);
	result = __elfsplit_run((long)first, second, function);
	this_cpu_and(__elfsplit_context, (u8)~ELFSPLIT_FOR_POLL);
	return result;
}
