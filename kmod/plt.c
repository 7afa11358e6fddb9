// SPDX-License-Identifier: GPL-2.0
/* Turns a module's retpolines into plain indirect jumps where the kernel does so with its own. */

#include <linux/uaccess.h>
#include <asm/cpufeature.h>
#include <asm/ibt.h>
#include <asm/text-patching.h>

#include "elfsplit.h"
#include "moving.h"

/* A stub begins with a call and an int3, and then pushes an entry or stores a register. */
#define STUB_SIZE	16
#define PAYLOAD		6
#define PUSH_END	12

static bool may_jump_to(unsigned long target)
{
#ifdef CONFIG_X86_KERNEL_IBT
	u32 first;

	if (cpu_feature_enabled(X86_FEATURE_IBT))
		return !get_kernel_nofault(first, (u32 *)target) && first == gen_endbr();
#endif
	return true;
}

static void replace(unsigned long stub, const u8 *jump, size_t size)
{
	u8 bytes[STUB_SIZE];

	memset(bytes, INT3_INSN_OPCODE, sizeof(bytes));
	memcpy(bytes, jump, size);
	elfsplit_write_read_only(stub, bytes, sizeof(bytes));
}

/* The code is executable nowhere just now. */
void elfsplit_relax_stubs(const struct elfsplit_pic *layout)
{
	unsigned long stub;

	if (ELFSPLIT_NEEDS_THUNKS)
		return;
	for (stub = layout->plt.start; stub < layout->plt.end; stub += STUB_SIZE) {
		/* jmp *ENTRY(%rip) */
		struct { u8 opcode[2]; s32 distance; } __packed jump = { { 0xff, 0x25 } };

		jump.distance = *(s32 *)(stub + PUSH_END - 4) + PUSH_END - sizeof(jump);
		if (may_jump_to(*(unsigned long *)(stub + sizeof(jump) + jump.distance)))
			replace(stub, (u8 *)&jump, sizeof(jump));
	}
	for (stub = layout->thunks.start; stub < layout->thunks.end; stub += STUB_SIZE) {
		const u8 *store = (u8 *)stub + PAYLOAD;
		/* jmp *%REGISTER */
		const u8 jump[] = { 0x40 | (store[0] >> 2 & 1), 0xff, 0xe0 | (store[2] >> 3 & 7) };

		replace(stub, jump, sizeof(jump));
	}
}
