//go:build cgo && (amd64 || arm64)

#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "_cgo_export.h"

// Functions are exported, since go test strips the other names. No call may become a jump.
#ifdef __clang__
#define FRAME __attribute__((noinline, disable_tail_calls))
#else
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#endif

FRAME void cs_spin(int n) {
	while (n-- > 0)
		__asm__ volatile("");
}

FRAME __attribute__((noreturn)) void cs_never_returns(jmp_buf out) {
	cs_spin(1000000);
	longjmp(out, 1);
}

// Its return address lies past its end.
FRAME void cs_ends_in_call(jmp_buf out) { cs_never_returns(out); }

FRAME void cs_alloca(jmp_buf out, int size) {
	volatile char *room = alloca(size);
	room[0] = 0;
	void (*volatile call)(jmp_buf) = cs_ends_in_call;
	call(out);
}

FRAME void cs_plain(void) {
	jmp_buf out;
	volatile int size = 1000;
	if (!setjmp(out))
		cs_alloca(out, size);
}

FRAME void cs_tiny(void) { cs_spin(1); }

FRAME void cs_large(int depth) {
	volatile char room[12 << 10];
	for (size_t i = 0; i < sizeof room; i += 1024)
		room[i] = 0;
	if (depth > 0)
		cs_large(depth - 1);
	else
		cs_spin(1000000);
}

// cs_junk calls f(depth, junk) with junk in the frame pointer.
void cs_junk(int depth, uintptr_t junk, void (*f)(int, uintptr_t));
__asm__(".text\n.globl cs_junk\n.type cs_junk, %function\ncs_junk:\n.cfi_startproc\n"
#ifdef __x86_64__
        "push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset rbp, -16\n"
        "sub $16, %rsp\n.cfi_def_cfa_offset 32\n"
        "mov %rsp, (%rsp)\nmov %rsi, %rbp\ncmp $1, %rsi\ncmove %rsp, %rbp\ncall *%rdx\n"
        "add $16, %rsp\n.cfi_def_cfa_offset 16\n"
        "pop %rbp\n.cfi_def_cfa_offset 8\n.cfi_restore rbp\nret\n"
#else
        // It signs its return address, on processors that can.
        "hint 25\n.cfi_negate_ra_state\n"
        "stp x29, x30, [sp, -32]!\n.cfi_def_cfa_offset 32\n.cfi_offset x29, -32\n.cfi_offset x30, -24\n"
        "add x9, sp, 16\nstr x9, [x9]\ncmp x1, 1\ncsel x29, x9, x1, eq\nblr x2\n"
        "ldp x29, x30, [sp], 32\n.cfi_def_cfa_offset 0\n.cfi_restore x29\n.cfi_restore x30\n"
        "hint 29\n.cfi_negate_ra_state\nret\n"
#endif
        ".cfi_endproc\n.size cs_junk, .-cs_junk\n");

FRAME void cs_enter(int depth, uintptr_t junk, int times) {
	while (times-- > 0) {
		if (depth == 0)
			cs_spin(1000000);
		if (junk == CS_NO_JUNK)
			goReenter(depth, junk);
		else
			cs_junk(depth, junk, goReenter);
	}
}

FRAME void cs_handler(int number) { cs_spin(1000000); }

struct job {
	int kind;
	int64_t cpu;
};

FRAME void *cs_thread_main(void *arg) {
	struct job *job = arg;
	struct timespec now;
	do {
		if (job->kind == CS_SPINS)
			cs_plain();
		else if (job->kind == CS_CALLS_GO)
			cs_enter(0, CS_NO_JUNK, 1);
		else
			raise(SIGUSR2);
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	} while (now.tv_sec * 1000000000LL + now.tv_nsec < job->cpu);
	return 0;
}

int cs_thread(int kind, int64_t cpu) {
	struct sigaction ours = {.sa_handler = cs_handler}, before;
	struct job job = {kind, cpu};
	pthread_t thread;
	sigaction(SIGUSR2, &ours, &before);
	int failed = pthread_create(&thread, 0, cs_thread_main, &job) || pthread_join(thread, 0);
	sigaction(SIGUSR2, &before, 0);
	return failed;
}

FRAME void cs_write_pages(volatile char *pages, size_t size) {
	for (size_t i = 0; i < size; i += 4096)
		pages[i] = 1;
}

FRAME int cs_touch(size_t size) {
	char *pages = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pages == MAP_FAILED)
		return 1;
	cs_write_pages(pages, size);
	return munmap(pages, size);
}

FRAME int cs_read(int fd, void *to, size_t size) { return read(fd, to, size) < 0; }

FRAME void cs_work(void *work) { ((void (*)(void))work)(); }

FRAME int cs_pbkdf2(void *pbkdf2, void *sha256) {
	unsigned char key[32];
	int (*derive)(const char *, int, const char *, int, int, void *, int, unsigned char *) = pbkdf2;
	return derive("password", 8, "salt", 4, 2000, ((void *(*)(void))sha256)(), sizeof key, key) != 1;
}

FRAME int cs_demangle(void *demangle, void *hash) {
	static char text[8192];
	int status = 0;
	for (int i = 0; i < 200 && status == 0; i++) {
		const char *name = "_ZNSt6vectorISt4pairIiSsESaIS1_EE9push_backERKS1_";
		free(((char *(*)(const char *, char *, size_t *, int *))demangle)(name, 0, 0, &status));
		text[0] = ((size_t(*)(const void *, size_t, size_t))hash)(text, sizeof text, 0);
	}
	return status;
}
