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

// Its frame has no fixed size, so it can be unwound only with the register that it saved.
void NAME(visit)(void (*callback)(void), int size) {
	volatile char *room = __builtin_alloca(size);
	room[0] = 0;
	callback();
	room[0]++;
}
