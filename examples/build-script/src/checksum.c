/* Stands for a driver's code: a buffer on the stack, and a call through a pointer. */

unsigned checksum(const unsigned char *bytes, unsigned length)
{
	unsigned sum = 0;

	while (length--)
		sum += *bytes++;
	return sum;
}

unsigned checksum_block(unsigned (*read)(unsigned char *block, unsigned size))
{
	unsigned char block[64];

	return checksum(block, read(block, sizeof(block)));
}
