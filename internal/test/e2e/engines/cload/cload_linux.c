//go:build cgo

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <time.h>

// These functions are exported, since go test strips the other names.

typedef int (*compress_fn)(char *, unsigned *, char *, unsigned, int, int, int);

void *cload_find_bzip2(void) {
	void *library = dlopen("libbz2.so.1", RTLD_NOW);
	return library ? dlsym(library, "BZ2_bzBuffToBuffCompress") : 0;
}

__attribute__((noinline)) int cload_compress(void *compress, char *out, unsigned room, char *in, unsigned size) {
	int status = ((compress_fn)compress)(out, &room, in, size, 1, 0, 0);
	return status == 0 ? (int)room : status;
}

static int64_t thread_cpu(void) {
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// Spins for *arg nanoseconds, and leaves there what the thread has used.
__attribute__((noinline)) void *cload_short_thread(void *arg) {
	int64_t *cpu = arg;
	while (thread_cpu() < *cpu)
		for (volatile int i = 0; i < 50000; i++) {
		}
	*cpu = thread_cpu();
	return 0;
}

int64_t cload_run_thread(int64_t cpu) {
	pthread_t thread;
	if (pthread_create(&thread, 0, cload_short_thread, &cpu) != 0)
		return -1;
	pthread_join(thread, 0);
	return cpu;
}
