//go:build cgo && (amd64 || arm64)

// Code that leaves stacks and registers in states that an unwinder may not expect.

#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "_cgo_export.h"
#include "hostile.h"

#define NOINLINE __attribute__((noinline))

NOINLINE uint64_t hostile_mix(uint64_t seed, int n) {
	while (n-- > 0)
		seed = (seed ^ seed >> 29) * 6364136223846793005u + 1;
	return seed;
}

enum { SLICE = 100 }; // steps between two tricks

static NOINLINE void fall(jmp_buf out, volatile uint64_t *seed, int depth) {
	volatile char frame[64];
	if ((frame[0] = depth) == 0) {
		*seed = hostile_mix(*seed, SLICE);
		longjmp(out, 1);
	}
	if (depth > 0)
		fall(out, seed, depth - 1);
	frame[1] = 0;
}

uint64_t hostile_longjmp(uint64_t seed, int n) {
	volatile uint64_t state = seed;
	jmp_buf out;
	for (volatile int i = 0; i < n / SLICE; i++)
		if (!setjmp(out))
			fall(out, &state, i % 40);
	return state;
}

uint64_t hostile_malloc(uint64_t seed, int n) {
	enum { KEPT = 32 };
	unsigned char *blocks[KEPT] = {0};
	for (int i = 0; i < n / SLICE; i++) {
		int at = i % KEPT;
		if (blocks[at] && blocks[at][0] != at)
			seed++;
		size_t size = 1 + (seed >> 40) % (i % 64 ? 4 << 10 : 1 << 20); // the large ones are mapped
		blocks[at] = realloc(blocks[at], size);
		memset(blocks[at], at, size < 4096 ? size : 4096);
		seed = hostile_mix(seed, SLICE);
	}
	for (int at = 0; at < KEPT; at++)
		free(blocks[at]);
	return seed;
}

// hostile_with_junk returns f(seed, n, depth), which it calls with junk as the frame pointer.
uint64_t hostile_with_junk(uint64_t seed, int n, int depth, uint64_t (*f)(uint64_t, int, int), uintptr_t junk);
__asm__(".pushsection .text\n.p2align 4\n.globl hostile_with_junk\n.type hostile_with_junk, %function\n"
        "hostile_with_junk:\n.cfi_startproc\n"
#ifdef __x86_64__
        "push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset rbp, -16\n"
        "mov %r8, %rbp\ncall *%rcx\n"
        "pop %rbp\n.cfi_def_cfa_offset 8\n.cfi_restore rbp\nret\n"
#else
        "stp x29, x30, [sp, -16]!\n.cfi_def_cfa_offset 16\n.cfi_offset x29, -16\n.cfi_offset x30, -8\n"
        "mov x29, x4\nblr x3\n"
        "ldp x29, x30, [sp], 16\n.cfi_def_cfa_offset 0\n.cfi_restore x29\n.cfi_restore x30\nret\n"
#endif
        ".cfi_endproc\n.size hostile_with_junk, .-hostile_with_junk\n.popsection");

NOINLINE uint64_t hostile_descend(uint64_t seed, int n, int depth) {
	int here = depth > 0 ? n / 4 : n;
	volatile uint64_t result = hostile_mix(seed, here);
	if (depth > 0)
		result = hostileCallback(result, n - here, depth - 1);
	return result;
}

uint64_t hostile_junk(uint64_t seed, int n, int depth) {
	volatile uintptr_t loop[2] = {(uintptr_t)loop, (uintptr_t)hostile_longjmp + 8};
	uintptr_t junk[] = {0x10000, (uintptr_t)loop + 1, (uintptr_t)loop, -8, seed};
	volatile uint64_t result = hostile_with_junk(seed, n, depth, hostile_descend, junk[(seed >> 32) % 5]);
	return result;
}

// A stack with a page at each end that faults.
static char *map_stack(size_t size) {
	size_t page = getpagesize();
	char *all = mmap(0, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (all == MAP_FAILED || mprotect(all + page, size, PROT_READ | PROT_WRITE))
		abort();
	return all + page;
}

static void unmap_stack(char *stack, size_t size) { munmap(stack - getpagesize(), size + 2 * getpagesize()); }

struct job {
	uint64_t seed;
	int n;
	enum hostile_thread kind;
	char *stack;
	ucontext_t outer, inner;
};

#ifdef __GLIBC__
static __thread struct job *switching;

static void coroutine(void) {
	for (struct job *job = switching;; swapcontext(&job->inner, &job->outer))
		job->seed = hostile_mix(job->seed, 10 * SLICE);
}

uint64_t hostile_contexts(uint64_t seed, int n) {
	enum { SIZE = 64 << 10 };
	struct job job = {.seed = seed, .stack = map_stack(SIZE)};
	getcontext(&job.inner);
	job.inner.uc_stack = (stack_t){.ss_sp = job.stack, .ss_size = SIZE};
	makecontext(&job.inner, coroutine, 0);
	switching = &job;
	for (volatile int i = 0; i < n / (10 * SLICE); i++)
		swapcontext(&job.outer, &job.inner);
	switching = 0;
	unmap_stack(job.stack, SIZE);
	return job.seed;
}
#else
// Other C libraries have no makecontext.
uint64_t hostile_contexts(uint64_t seed, int n) { return hostile_mix(seed, n); }
#endif

// signal_room is the stack that the manual says a thread must have left.
static size_t signal_room(void) {
	enum { MIN_SIGNAL_STACK = 51, OLD_KERNELS = 5 << 10 }; // AT_MINSIGSTKSZ, and a bound without it
	size_t frame = getauxval(MIN_SIGNAL_STACK);
	return (frame ? frame : OLD_KERNELS) + 512;
}

static NOINLINE void use_up_stack(struct job *job) {
	volatile char *rest = alloca((char *)__builtin_frame_address(0) - job->stack - signal_room());
	rest[0] = 0;
	job->seed = hostile_mix(job->seed, job->n);
	rest[0] = 1;
}

static void *run_job(void *arg) {
	struct job *job = arg;
	hostile_block_all(job->kind == BLOCKED || job->kind == BLOCKED_TO_THE_END);
	switch (job->kind) {
	case TIGHT_STACK:
		use_up_stack(job);
		break;
	case CONTEXTS:
		job->seed = hostile_contexts(job->seed, job->n);
		break;
	case CALLS_GO:
		job->seed = hostile_junk(job->seed, job->n, 2);
		break;
	default:
		job->seed = hostile_mix(job->seed, job->n);
		hostile_block_all(job->kind == BLOCKED_TO_THE_END);
	}
	return 0;
}

uint64_t hostile_thread(uint64_t seed, int n, enum hostile_thread kind) {
	enum { SIZE = 1 << 20 }; // the race detector's thread-local storage comes out of it
	struct job job = {.seed = seed, .n = n, .kind = kind, .stack = map_stack(SIZE)};
	pthread_attr_t attr;
	pthread_t thread;
	pthread_attr_init(&attr);
	if (pthread_attr_setstack(&attr, job.stack, SIZE) == 0 && pthread_create(&thread, &attr, run_job, &job) == 0)
		pthread_join(thread, 0);
	pthread_attr_destroy(&attr);
	unmap_stack(job.stack, SIZE);
	return job.seed;
}

uint64_t hostile_library(uint64_t seed, int n, const char *path, int keep) {
	void *library = dlopen(path, RTLD_NOW | (keep ? RTLD_NODELETE : 0));
	if (!library)
		return 0;
	uint64_t (*work)(uint64_t, int) = (uint64_t(*)(uint64_t, int))dlsym(library, "library_mix");
	seed = work(seed, n);
	dlclose(library);
	return seed;
}
