// SPDX-License-Identifier: MIT OR Apache-2.0
/* Calls uname through o32's system call that takes the number of another. */
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int main(void)
{
	struct utsname name;

	return syscall(SYS_syscall, SYS_uname, &name) || puts(name.sysname) < 0;
}
