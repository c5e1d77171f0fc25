#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

static int64_t read_clock(clockid_t id) {
	struct timespec t;
	clock_gettime(id, &t);
	return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

// compute works for a time on one clock, and returns the CPU time that this took.
static inline __attribute__((always_inline)) int64_t compute(clockid_t id, int64_t length) {
	int64_t began = read_clock(CLOCK_THREAD_CPUTIME_ID);
	for (int64_t end = read_clock(id) + length; read_clock(id) < end;)
		for (volatile int i = 0; i < 20000; i++) {}
	return read_clock(CLOCK_THREAD_CPUTIME_ID) - began;
}

static int64_t *halves;

__attribute__((noinline)) void cload_first_half(int64_t length) { halves[0] += compute(CLOCK_MONOTONIC, length); }
__attribute__((noinline)) void cload_second_half(int64_t length) { halves[1] += compute(CLOCK_MONOTONIC, length); }

void cload_frames(int frames, int64_t tick, int64_t used[2]) {
	halves = used;
	// Ticks fall on multiples of their length, so each one lands in the second half.
	int64_t due = read_clock(CLOCK_MONOTONIC) / tick * tick - tick * 3 / 8;
	for (int i = 0; i < frames; i++) {
		due += 2 * tick;
		struct timespec at = {due / 1000000000, due % 1000000000};
		while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &at, NULL)) {}
		cload_first_half(tick / 4);
		cload_second_half(tick / 4);
	}
	halves = NULL;
}

void cload_masked(int64_t cpu) {
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	compute(CLOCK_THREAD_CPUTIME_ID, cpu);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static struct { int stack, filled; int64_t cpu; long damaged; } job;

__attribute__((noinline)) void cload_on_stack(void) {
	volatile char *filler = alloca(job.filled + 1);
	for (int i = 0; i <= job.filled; i++) filler[i] = 1;
	compute(CLOCK_THREAD_CPUTIME_ID, job.cpu);
	filler[0]++;
}

static void *on_own_stack(void *unused) {
	pthread_setname_np(pthread_self(), "cload");
	cload_on_stack();
	return unused;
}

static void *on_coroutine(void *unused) {
	enum { neighbour = 1 << 16, pattern = 0xa7 };
	static ucontext_t caller, coroutine;
	unsigned char *memory = mmap(NULL, neighbour + job.stack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memset(memory, pattern, neighbour);
	getcontext(&coroutine);
	coroutine.uc_stack = (stack_t){.ss_sp = memory + neighbour, .ss_size = job.stack};
	coroutine.uc_link = &caller;
	makecontext(&coroutine, cload_on_stack, 0);
	swapcontext(&caller, &coroutine);
	for (int i = 0; i < neighbour; i++) job.damaged += memory[i] != pattern;
	munmap(memory, neighbour + job.stack);
	return unused;
}

long cload_stack(int coroutine, int stack, int filled, int64_t cpu) {
	job.stack = stack, job.filled = filled, job.cpu = cpu, job.damaged = 0;
	pthread_attr_t attr;
	pthread_t thread;
	pthread_attr_init(&attr);
	if (!coroutine && pthread_attr_setstacksize(&attr, stack)) return -1;
	if (pthread_create(&thread, &attr, coroutine ? on_coroutine : on_own_stack, NULL)) return -1;
	pthread_join(thread, NULL);
	return job.damaged;
}
