// SPDX-License-Identifier: GPL-2.0
/* What views need and the kernel does not export. Without it, no view is installed. */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include "elfsplit.h"
#include "views.h"

static const char *const names[ELFSPLIT_SYMBOLS] = {
	[ELFSPLIT_STEXT] = "_stext",
	[ELFSPLIT_ETEXT] = "_etext",
	[ELFSPLIT_NOINSTR_START] = "__noinstr_text_start",
	[ELFSPLIT_NOINSTR_END] = "__noinstr_text_end",
	[ELFSPLIT_KPROBES_START] = "__kprobes_text_start",
	[ELFSPLIT_JUMPS_START] = "__start___jump_table",
	[ELFSPLIT_JUMPS_END] = "__stop___jump_table",
	[ELFSPLIT_INIT_MM] = "init_mm",
	[ELFSPLIT_PGD_LIST] = "pgd_list",
	[ELFSPLIT_PGD_LOCK] = "pgd_lock",
	[ELFSPLIT_TEXT_MUTEX] = "text_mutex",
	[ELFSPLIT_MODULES] = "modules",
	[ELFSPLIT_MODULE_MUTEX] = "module_mutex",
	[ELFSPLIT_NET_FAMILIES] = "net_families",
	[ELFSPLIT_PANIC_CPU] = "panic_cpu",
	[ELFSPLIT_POKE_INT3] = "poke_int3_handler",
	[ELFSPLIT_SOFTIRQS] = "handle_softirqs",
	[ELFSPLIT_LAZY_TLB] = "enter_lazy_tlb",
	[ELFSPLIT_JUMP_LABEL_UPDATE] = "jump_label_update",
	[ELFSPLIT_STATIC_CALL_UPDATE] = "__static_call_update",
	[ELFSPLIT_FTRACE_MODIFY] = "ftrace_modify_all_code",
	[ELFSPLIT_FTRACE_TRAMPOLINE] = "arch_ftrace_update_trampoline",
	[ELFSPLIT_REGISTER_KPROBE] = "register_kprobe",
	[ELFSPLIT_BPF_POKE] = "bpf_arch_text_poke",
	[ELFSPLIT_BPF_TRAMPOLINE] = "arch_prepare_bpf_trampoline",
	[ELFSPLIT_MODULE_FINALIZE] = "module_finalize",
	[ELFSPLIT_TEXT_POKE] = "__text_poke",
	[ELFSPLIT_CODE_ALLOC] = ELFSPLIT_CODE_ALLOC_NAME,
	[ELFSPLIT_CODE_FREE] = ELFSPLIT_CODE_FREE_NAME,
	[ELFSPLIT_CHANGE_PAGES] = "change_page_attr_set_clr",
	[ELFSPLIT_PGD_ALLOC] = "pgd_alloc",
	[ELFSPLIT_PGD_MM] = "pgd_page_get_mm",
	[ELFSPLIT_SWITCH_MM] = "switch_mm_irqs_off",
	[ELFSPLIT_FLUSH_MM] = "flush_tlb_mm_range",
	[ELFSPLIT_NMI_ENTER] = "irqentry_nmi_enter",
	[ELFSPLIT_NMI_EXIT] = "irqentry_nmi_exit",
	[ELFSPLIT_KALLSYMS_LOOKUP] = "kallsyms_lookup",
	[ELFSPLIT_INSN_DECODE] = "insn_decode",
	[ELFSPLIT_GET_KPROBE] = "get_kprobe",
	[ELFSPLIT_BACKTRACE_WAIT] = "__printk_cpu_sync_wait",
	[ELFSPLIT_X64_DISPATCHER] = "x64_sys_call",
	[ELFSPLIT_IA32_DISPATCHER] = "ia32_sys_call",
	[ELFSPLIT_X32_DISPATCHER] = "x32_sys_call",
};

/* Written once, under elfsplit_views_mutex. */
void *elfsplit_symbols[ELFSPLIT_SYMBOLS];
static bool has_symbols;

/* Direct calls: the kernel has sealed the ENDBR of each function whose address it never takes. */
#define DEFINE_CALL(name) DEFINE_STATIC_CALL_RET0(elfsplit_##name, elfsplit_any_function);
ELFSPLIT_KERNEL_FUNCTIONS(DEFINE_CALL)
DEFINE_STATIC_CALL_RET0(elfsplit_each_symbol, kallsyms_on_each_symbol);

static bool is_ambiguous[ELFSPLIT_SYMBOLS];

/* One pass for all names, since 6.1 searches its symbols from the first for each. */
static int note(ELFSPLIT_SYMBOL_PARAMETERS(name, address))
{
	unsigned int i;

	for (i = 0; i < ELFSPLIT_SYMBOLS; i++) {
		if (name[2] == names[i][2] && !strcmp(name, names[i])) {
			is_ambiguous[i] |= elfsplit_symbols[i] && elfsplit_symbol_address(i) != address;
			elfsplit_symbols[i] = (void *)address;
		}
	}
	return 0;
}

int elfsplit_find_view_symbols(void)
{
	typeof(&kallsyms_on_each_symbol) each_symbol;
	unsigned int i;

	if (has_symbols)
		return 0;
	each_symbol = elfsplit_find_function("kallsyms_on_each_symbol");
	if (!each_symbol)
		return -ENOENT;
	static_call_update(elfsplit_each_symbol, each_symbol);
	static_call(elfsplit_each_symbol)(note, NULL);

	for (i = 0; i < ELFSPLIT_SYMBOLS; i++) {
		if (is_ambiguous[i] || (!elfsplit_symbols[i] && i <= ELFSPLIT_X64_DISPATCHER)) {
			pr_err("views need the kernel's symbol %s, which is %s\n", names[i],
			       is_ambiguous[i] ? "ambiguous" : "missing");
			return -ENOENT;
		}
	}
#define SET_CALL(name) \
	static_call_update(elfsplit_##name, (typeof(&elfsplit_any_function))elfsplit_symbols[ELFSPLIT_##name]);
	ELFSPLIT_KERNEL_FUNCTIONS(SET_CALL)
	has_symbols = true;
	return 0;
}
