// A library with inlined, static, cold, discarded and aliased functions.
#include <stdio.h>
#include <stdlib.h>

#ifndef NAME
#define NAME exported
#endif

volatile long sink;

static inline __attribute__((always_inline)) void inner(long n) { sink += n * 3; }

static inline __attribute__((always_inline)) void middle(long n) {
	for (long i = 0; i < n; i++)
		inner(i);
}

static __attribute__((noinline)) void hidden(long n, long step) {
	middle(n);
	sink += step;
}

// The linker drops this one, and leaves its debug information at address 0,
// from where it reaches over the real code.
__attribute__((visibility("hidden"))) void discarded(void) {
	inner(1);
	__asm__ volatile(".fill 20000, 1, 0");
	inner(2);
}

void NAME(long n) {
	if (n < 0) {
		fprintf(stderr, "%ld\n", n);
		abort();
	}
	hidden(n, 7);
	middle(n + 1);
	puts("done");
}

void release(void) { sink = 0; }
void __release(void) __attribute__((alias("release")));
void old_release(void) __attribute__((weak, alias("release")));

long scale(long);
void across(long n) { sink = scale(n) + scale(n + 1); }
