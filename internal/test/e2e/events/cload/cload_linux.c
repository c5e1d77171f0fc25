//go:build cgo

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>

// These functions are exported, since go test strips the other names. Each uses the
// result of its call, which is thus no jump.

__attribute__((noinline)) int ev_inner(void) {
	volatile int i = 0;
	while (i < 300000)
		i++;
	return i;
}

__attribute__((noinline)) int ev_middle(void) { return ev_inner() + 1; }

__attribute__((noinline)) int ev_outer(void) { return ev_middle() + 1; }

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((noinline)) int ev_lock(void) { return pthread_mutex_lock(&lock) != 0; }

int ev_unlock(void) { return pthread_mutex_unlock(&lock); }

void *ev_open_zlib(void) { return dlopen("libz.so.1", RTLD_NOW); }

typedef unsigned long (*checksum_fn)(unsigned long, const unsigned char *, unsigned);

__attribute__((noinline)) unsigned long ev_checksum(void *zlib) {
	static unsigned char data[1 << 16];
	checksum_fn adler32 = (checksum_fn)dlsym(zlib, "adler32");
	unsigned long sum = 1;
	for (int i = 0; i < 32; i++)
		sum = adler32(sum, data, sizeof data);
	return sum;
}
