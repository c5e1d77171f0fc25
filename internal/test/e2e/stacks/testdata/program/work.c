//go:build withc

#include <stdio.h>
#include <stdlib.h>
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

static int compare(const void *a, const void *b) {
	for (volatile int i = 0; i < 40; i++) {} // so that it has samples of its own
	return strcmp(*(char *const *)a, *(char *const *)b);
}

// Allocates, formats, sorts and parses: much of a C library, also with a callback.
void program_mix(void) {
	enum { count = 300 };
	char *words[count];
	for (int i = 0; i < count; i++) {
		int size = 32 + rand() % 500;
		snprintf(words[i] = malloc(size), size, "%g %d", rand() / 7.0, i);
	}
	qsort(words, count, sizeof *words, compare);
	for (int i = 0; i < count; i++) {
		volatile double number = strtod(words[i], NULL);
		(void)number;
		free(words[i]);
	}
}
