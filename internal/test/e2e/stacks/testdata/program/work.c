//go:build withc

#include <string.h>

void program_spin(void) {
	for (volatile int i = 0; i < 500000; i++) {
	}
}

void program_copy(void) {
	static char from[1 << 20], to[1 << 20];
	void *(*volatile copy)(void *, const void *, size_t) = memcpy;
	for (int i = 0; i < 20; i++)
		copy(to, from, sizeof to);
}
