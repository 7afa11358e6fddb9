/* add_key NAME TEXT: puts a key that only the kernel can read into the user's keyring. */
#include <linux/keyctl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	if (argc != 3) {
		fputs("usage: add_key NAME TEXT\n", stderr);
		return 2;
	}
	if (syscall(SYS_add_key, "logon", argv[1], argv[2], strlen(argv[2]), KEY_SPEC_USER_KEYRING) < 0) {
		perror("add_key");
		return 1;
	}
	return 0;
}
