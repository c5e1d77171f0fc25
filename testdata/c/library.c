#define PASTE(a, b) a##_##b
#define JOIN(a, b) PASTE(a, b)
#define NAME(name) JOIN(PREFIX, name)

static inline __attribute__((always_inline)) void NAME(inner)(void) {
	for (volatile int i = 0; i < 500000; i++) {
	}
}

static __attribute__((noinline)) void NAME(hidden)(void) { NAME(inner)(); }

__attribute__((noinline)) void NAME(outer)(void) {
	NAME(hidden)();
}

void NAME(work)(void) { NAME(outer)(); }
