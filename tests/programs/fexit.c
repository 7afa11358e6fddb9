// SPDX-License-Identifier: MIT OR Apache-2.0
/* fexit FUNCTION COMMAND...: runs the command with an empty BPF program at that kernel function's exit. */
#include <err.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/btf.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TYPES "/sys/kernel/btf/vmlinux"

static size_t size_of(const struct btf_type *type)
{
	static const size_t once[32] = {
		[BTF_KIND_INT] = 4, [BTF_KIND_ARRAY] = 12, [BTF_KIND_VAR] = 4, [BTF_KIND_DECL_TAG] = 4,
	};
	static const size_t each[32] = {
		[BTF_KIND_STRUCT] = 12, [BTF_KIND_UNION] = 12, [BTF_KIND_ENUM] = 8,
		[BTF_KIND_FUNC_PROTO] = 8, [BTF_KIND_DATASEC] = 12, [BTF_KIND_ENUM64] = 12,
	};
	unsigned int kind = BTF_INFO_KIND(type->info);

	return sizeof(*type) + once[kind] + each[kind] * BTF_INFO_VLEN(type->info);
}

static unsigned int id_of(const char *function)
{
	static union { struct btf_header header; char bytes[16 << 20]; } btf;
	FILE *file = fopen(TYPES, "r");

	if (!file || !fread(&btf, 1, sizeof(btf), file))
		err(1, TYPES);
	const char *body = btf.bytes + btf.header.hdr_len, *names = body + btf.header.str_off;

	for (unsigned int at = 0, id = 1; at < btf.header.type_len; id++) {
		const struct btf_type *type = (const void *)(body + btf.header.type_off + at);

		if (BTF_INFO_KIND(type->info) == BTF_KIND_FUNC && !strcmp(names + type->name_off, function))
			return id;
		at += size_of(type);
	}
	errx(1, "no such function: %s", function);
}

int main(int count, char **words)
{
	static const struct bpf_insn code[] = { { .code = BPF_ALU64 | BPF_MOV }, { .code = BPF_JMP | BPF_EXIT } };
	static union bpf_attr load, attach;
	int link;

	if (count < 3)
		errx(2, "usage: fexit FUNCTION COMMAND...");
	load.prog_type = BPF_PROG_TYPE_TRACING;
	load.expected_attach_type = BPF_TRACE_FEXIT;
	load.attach_btf_id = id_of(words[1]);
	load.insns = (unsigned long)code;
	load.insn_cnt = sizeof(code) / sizeof(*code);
	load.license = (unsigned long)"Dual MIT/GPL";
	attach.raw_tracepoint.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
	link = syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attach, sizeof(attach));
	if (link < 0 || fcntl(link, F_SETFD, 0))
		err(1, "bpf");
	execvp(words[2], words + 2);
	err(1, "%s", words[2]);
}
