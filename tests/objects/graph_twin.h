static inline void from_header(volatile int *p)
{
	p[2] = 3;
	p[3] = 4;
	p[4] = 5;
}
