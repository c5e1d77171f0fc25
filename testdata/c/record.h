// Writes samples of this process to standard output, each with the stack that
// the C library's backtrace() finds for it. All numbers are 64-bit words:
//
//   'M' bias lo hi path image    a loaded file; image is empty but for the vDSO
//   'S' pc regs[32] addr stack backtrace
//
// where path, image, stack and backtrace are a length in bytes, then the bytes.
#define _GNU_SOURCE
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <ucontext.h>
#include <unistd.h>

#ifndef PROGRAM_ONLY
#define PROGRAM_ONLY 0 // 1 leaves out the libraries and the vDSO
#endif

#define NOINLINE __attribute__((noinline))

#ifdef __x86_64__
#define SAMPLE() __asm__ volatile("int3")
#else
#define SAMPLE() __asm__ volatile("brk #0")
#endif

extern void *__libc_stack_end;
static __thread uint64_t stack_top;
static volatile int ticks;
static uint64_t bare_restorer; // a signal trampoline that has no table

static void put(const void *p, uint64_t n) {
  while (n > 0) {
    ssize_t done = write(1, p, n);
    if (done <= 0) _exit(2);
    p = (const char *)p + done, n -= done;
  }
}

static void put_word(uint64_t v) { put(&v, 8); }
static void put_bytes(const void *p, uint64_t n) { put_word(n), put(p, n); }

static int put_module(struct dl_phdr_info *info, size_t size, void *arg) {
  uint64_t lo = -1, hi = 0;
  for (int i = 0; i < info->dlpi_phnum; i++) {
    const ElfW(Phdr) *p = &info->dlpi_phdr[i];
    if (p->p_type != PT_LOAD) continue;
    if (lo > p->p_vaddr) lo = p->p_vaddr;
    hi = p->p_vaddr + p->p_memsz;
  }
  lo += info->dlpi_addr, hi += info->dlpi_addr;
  put_word('M'), put_word(info->dlpi_addr), put_word(lo), put_word(hi);
  put_bytes(info->dlpi_name, strlen(info->dlpi_name));
  put_bytes((void *)lo, lo == getauxval(AT_SYSINFO_EHDR) ? hi - lo : 0);
  return PROGRAM_ONLY;
}

// is_new keeps a loop from being sampled at the same place again and again.
static int is_new(uint64_t pc, uint64_t sp) {
  static uint64_t seen[1 << 16];
  uint64_t key = pc ^ sp << 20, *slot = &seen[key * 0x9e3779b97f4a7c15 >> 48];
  return *slot == key ? 0 : (*slot = key, 1);
}

static void on_sample(int sig, siginfo_t *info, void *context) {
  mcontext_t *m = &((ucontext_t *)context)->uc_mcontext;
  uint64_t regs[32] = {0};
#ifdef __x86_64__
  static const int order[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP,
                              REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  for (int i = 0; i < 16; i++) regs[i] = m->gregs[order[i]];
  greg_t *pc_slot = &m->gregs[REG_RIP];
  uint64_t pc = *pc_slot, low = regs[7] - 128;
#else
  memcpy(regs, m->regs, 31 * 8);
  if (sig == SIGTRAP) m->pc += 4;
  unsigned long long *pc_slot = &m->pc;
  uint64_t pc = *pc_slot, low = regs[31] = m->sp;
#endif
  if (sig == SIGALRM) ticks++;
  if (!is_new(pc, low)) return;
  // backtrace() knows a bare trampoline only at its first instruction. The stack
  // is the same at the second.
  if (pc - bare_restorer < 8) *pc_slot = bare_restorer;
  void *frames[256];
  int n = backtrace(frames, 256), first = 2; // past this handler and its trampoline
  if (n <= first || (uint64_t)frames[first] != *pc_slot) _exit(3);
  frames[first] = (void *)pc, *pc_slot = pc;
  put_word('S'), put_word(pc), put(regs, sizeof regs);
  put_word(low), put_bytes((void *)low, stack_top - low);
  put_bytes(frames + first, (n - first) * 8);
}

static void start_recording(void) {
  void *frame;
  backtrace(&frame, 1); // loads libgcc, which a handler cannot do
  stack_top = (uint64_t)__libc_stack_end;
  dl_iterate_phdr(put_module, NULL);
  struct sigaction action = {.sa_sigaction = on_sample, .sa_flags = SA_SIGINFO | SA_RESTART};
  sigfillset(&action.sa_mask);
  sigaction(SIGTRAP, &action, NULL);
  sigaction(SIGALRM, &action, NULL);
}
