// SPDX-License-Identifier: GPL-2.0
/*
 * What rewritten modules import.
 *
 * A symbol's version is the CRC of its declaration, with every type spelled out. Declared here
 * without their real types, these have one version on every kernel, which the rewriter's
 * runtime.rs computes with no kernel at hand. Stored modules depend on the names, on the versions
 * and on what the formats in docs/ say that each does: add new ones, and never change these.
 */

#include <linux/export.h>

#define ELFSPLIT_EXPORT(name)			\
	extern char __elfsplit_##name[];	\
	EXPORT_SYMBOL(__elfsplit_##name)

ELFSPLIT_EXPORT(bound);
ELFSPLIT_EXPORT(gate);
ELFSPLIT_EXPORT(probe);

#ifdef CONFIG_MIPS
ELFSPLIT_EXPORT(call);
ELFSPLIT_EXPORT(jump);
#else
ELFSPLIT_EXPORT(context);
ELFSPLIT_EXPORT(gate_pushed);
ELFSPLIT_EXPORT(stack_exhausted);
ELFSPLIT_EXPORT(stack_check);
ELFSPLIT_EXPORT(stack_clear);
ELFSPLIT_EXPORT(check_rax);
ELFSPLIT_EXPORT(check_rcx);
ELFSPLIT_EXPORT(check_rdx);
ELFSPLIT_EXPORT(check_rbx);
ELFSPLIT_EXPORT(check_rbp);
ELFSPLIT_EXPORT(check_rsi);
ELFSPLIT_EXPORT(check_rdi);
ELFSPLIT_EXPORT(check_r8);
ELFSPLIT_EXPORT(check_r9);
ELFSPLIT_EXPORT(check_r10);
ELFSPLIT_EXPORT(check_r11);
ELFSPLIT_EXPORT(check_r12);
ELFSPLIT_EXPORT(check_r13);
ELFSPLIT_EXPORT(check_r14);
ELFSPLIT_EXPORT(check_r15);
ELFSPLIT_EXPORT(placed);
ELFSPLIT_EXPORT(enter);
ELFSPLIT_EXPORT(enter_args);
ELFSPLIT_EXPORT(enter_stack);
ELFSPLIT_EXPORT(enter_stack_args);
#if !defined(CONFIG_SPLIT_KERNEL) || defined(CONFIG_SPLIT_WRITER_SETS)
ELFSPLIT_EXPORT(write_1);
ELFSPLIT_EXPORT(write_2);
ELFSPLIT_EXPORT(write_4);
ELFSPLIT_EXPORT(write_8);
ELFSPLIT_EXPORT(write_any);
ELFSPLIT_EXPORT(indirect);
ELFSPLIT_EXPORT(shadow_push);
ELFSPLIT_EXPORT(shadow_push_flags);
ELFSPLIT_EXPORT(shadow_pop);
ELFSPLIT_EXPORT(shadow_pop_flags);
ELFSPLIT_EXPORT(entry);
ELFSPLIT_EXPORT(before);
ELFSPLIT_EXPORT(around);
ELFSPLIT_EXPORT(step);
ELFSPLIT_EXPORT(resume);
ELFSPLIT_EXPORT(return);
ELFSPLIT_EXPORT(load_1);
ELFSPLIT_EXPORT(load_2);
ELFSPLIT_EXPORT(load_4);
ELFSPLIT_EXPORT(load_8);
ELFSPLIT_EXPORT(page_address);
ELFSPLIT_EXPORT(check_range);
ELFSPLIT_EXPORT(grant_range);
ELFSPLIT_EXPORT(revoke_range);
ELFSPLIT_EXPORT(grant_members);
ELFSPLIT_EXPORT(revoke_members);
ELFSPLIT_EXPORT(grant_memory);
ELFSPLIT_EXPORT(take_memory);
ELFSPLIT_EXPORT(give_memory);
ELFSPLIT_EXPORT(drop_memory);
ELFSPLIT_EXPORT(check_ref);
ELFSPLIT_EXPORT(grant_ref);
ELFSPLIT_EXPORT(give_ref);
#endif
#ifndef CONFIG_SPLIT_KERNEL
ELFSPLIT_EXPORT(upcall);
#endif
#endif
