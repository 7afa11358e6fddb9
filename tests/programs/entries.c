// SPDX-License-Identifier: MIT OR Apache-2.0
/* Enters the kernel in each way that a 64-bit process can, and prints what came of it. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define COMPAT_GETPPID 64
#define TRAP_FLAG "0x100"

static sigjmp_buf resume;

static void on_signal(int number)
{
	siglongjmp(resume, number);
}

#define SIGNAL_FROM(code) do {				\
	int number = sigsetjmp(resume, 1);		\
							\
	if (!number) {					\
		code;					\
	}						\
	printf("%s ", sigabbrev_np(number) ?: "none");	\
} while (0)

static void spin_until_alarm(void)
{
	setitimer(ITIMER_REAL, &(struct itimerval) { .it_value.tv_usec = 20000 }, NULL);
	for (;;)
		;
}

int main(void)
{
	struct sock_filter allow[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, sizeof(long)),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const int signals[] = { SIGFPE, SIGILL, SIGTRAP, SIGSEGV, SIGALRM };
	volatile char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int pipes[2], status;
	long parent;

	for (unsigned int i = 0; i < sizeof(signals) / sizeof(*signals); i++)
		signal(signals[i], on_signal);
	SIGNAL_FROM(asm volatile("xor %%ecx, %%ecx; div %%ecx" ::: "rax", "rcx", "rdx"));
	SIGNAL_FROM(asm volatile("ud2"));
	SIGNAL_FROM(asm volatile("int3"));
	SIGNAL_FROM(asm volatile("pushf; orl $" TRAP_FLAG ", (%rsp); popf; nop; nop"));
	SIGNAL_FROM(asm volatile("hlt"));
	SIGNAL_FROM(asm volatile("movb $0, 8"));
	SIGNAL_FROM(spin_until_alarm());

	/* The kernel's copy is the first to touch this page. */
	if (pipe(pipes) || write(pipes[1], "x", 1) != 1 || read(pipes[0], (char *)page, 1) != 1)
		return 1;
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog) { 2, allow }))
		return 1;
	asm volatile("int $0x80" : "=a"(parent) : "a"(COMPAT_GETPPID) : "r8", "r9", "r10", "r11");
	if (!fork())
		_exit(7);
	wait(&status);
	printf("%c %d %d\n", *page, parent == getppid(), WEXITSTATUS(status));
	return 0;
}
