// Samples itself in all kinds of frames: on amd64 at every instruction, and on
// arm64, where a process cannot step itself, by a timer.
#include "record.h"
#include <alloca.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

__asm__(".cfi_sections .eh_frame, .debug_frame");

static volatile long sink = 3;
static void (*volatile indirect)(void *);

#ifdef __x86_64__
// While the trap flag is set, each instruction raises SIGTRAP.
void step_on(void), step_off(void), red_zone(void), restorer(void);
__asm__(".text\n"
        "step_on: .cfi_startproc; pushf; .cfi_adjust_cfa_offset 8; orl $0x100, (%rsp)\n"
        "  popf; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc\n"
        "step_off: .cfi_startproc; pushf; .cfi_adjust_cfa_offset 8; andl $~0x100, (%rsp)\n"
        "  popf; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc\n"
        // Like OpenSSL's SHA-2: the only trace of the frame is below the stack pointer.
        "red_zone: .cfi_startproc; mov %rsp, %rax; .cfi_def_cfa_register %rax\n"
        "  sub $200, %rsp; and $-64, %rsp; mov %rax, -8(%rsp)\n"
        "  .cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8\n" // CFA = *(rsp-8) + 8
        "  xor %eax, %eax; mov -8(%rsp), %rsp; .cfi_def_cfa %rsp, 8; ret; .cfi_endproc\n"
        "  nop\n"
        "restorer: movq $15, %rax; syscall\n");
#else
static void step_on(void) {}
static void step_off(void) {}
static void red_zone(void) {}
void restorer(void);
__asm__(".text\n nop\n restorer: mov x8, #139\n svc #0\n");
#endif

NOINLINE static void leaf(void *p) { sink += (long)p & 1; }

NOINLINE static void sampled(void *p) {
  if (!ticks) SAMPLE(); // else the timer would nearly always fire in this trap
  sink++;
}

NOINLINE static long many_registers(long depth) {
  long a = sink, b = sink, c = sink, d = sink, e = sink, f = sink;
  if (depth == 0) return sampled(0), a; // an early return, for remember_state
  long g = many_registers(depth - 1);
  return (a ^ g) * b + (c ^ g) * d + (e ^ g) * f;
}

NOINLINE static void with_alloca(long n) {
  indirect(alloca(n));
  sink += many_registers(2);
}

NOINLINE static void realigned(void) {
  _Alignas(64) char aligned[64];
  indirect(aligned);
  with_alloca(sink % 2 + 40);
  indirect(aligned);
}

NOINLINE static void large_frame(void) {
  char large[40000]; // its saved registers may be far from the CFA
  indirect(large);
  sampled(large);
  sink++;
}

static int compare(const void *a, const void *b) {
  sampled(0);
  return *(const int *)a - *(const int *)b;
}

// Through the PLT, the lazy binder, a callback from libc, and the vDSO.
NOINLINE static void library_calls(void) {
  int numbers[] = {sink, 2, 1};
  struct timespec now;
  qsort(numbers, 3, sizeof *numbers, compare);
  clock_gettime(CLOCK_MONOTONIC, &now);
  sink += numbers[0];
}

static void on_signal(int sig) {
  step_on();
  with_alloca(24);
  sink++;
}

// Raises a signal with no frame of libc's on the stack.
NOINLINE static void interrupted(int sig) {
  long pid = getpid();
#ifdef __x86_64__
  long call = SYS_kill;
  __asm__ volatile("syscall" : "+a"(call) : "D"(pid), "S"((long)sig) : "rcx", "r11", "memory");
#else
  register long x0 __asm__("x0") = pid, x1 __asm__("x1") = sig, x8 __asm__("x8") = SYS_kill;
  __asm__ volatile("svc #0" : "+r"(x0) : "r"(x1), "r"(x8) : "memory");
#endif
  sink++;
}

NOINLINE static void work(void) {
  realigned();
  red_zone();
  library_calls();
  sink++;
}

static void *thread(void *arg) {
  pthread_attr_t attr;
  void *low;
  size_t size;
  pthread_getattr_np(pthread_self(), &attr);
  pthread_attr_getstack(&attr, &low, &size);
  stack_top = (uint64_t)low + size;
  with_alloca(8);
  return arg;
}

NOINLINE __attribute__((noreturn)) static void leave(void) {
  sampled(0);
  _exit(0);
}

// Its return address is past its end.
NOINLINE __attribute__((noreturn)) static void ends_in_call(void) {
  sink++;
  leave();
}

int main(void) {
  start_recording();
  indirect = leaf;
  signal(SIGUSR1, on_signal);
  // SIGUSR2 returns through a trampoline that has no table, as in musl.
  const uint64_t sa_restorer = 0x04000000;
  bare_restorer = (uint64_t)restorer;
  uint64_t action[4] = {(uint64_t)on_signal, sa_restorer, bare_restorer, 0};
  syscall(SYS_rt_sigaction, SIGUSR2, action, NULL, 8);

  pthread_t t;
  pthread_create(&t, NULL, thread, NULL);
  pthread_join(t, NULL);

  step_on();
  work();
  interrupted(SIGUSR1);
  interrupted(SIGUSR2);
  step_off();
  large_frame();
#ifdef __aarch64__
  for (int i = 0; i < 600; i++) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500 + i}, NULL);
    while (ticks == i) work();
  }
#endif
  ends_in_call();
}
