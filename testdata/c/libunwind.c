// Writes one sample of a deep stack, and prints to standard error what a frame
// of that stack costs libunwind, in nanoseconds of CPU time: by unw_step, and by
// unw_backtrace.
#include "record.h"
#define UNW_LOCAL_ONLY
#include <alloca.h>
#include <libunwind.h>
#include <stdio.h>
#include <time.h>

static volatile long sink;

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
  return t.tv_sec * 1e9 + t.tv_nsec;
}

NOINLINE static long measure(void) {
  SAMPLE();
  unw_set_caching_policy(unw_local_addr_space, UNW_CACHE_PER_THREAD);
  for (int fast = 0; fast < 2; fast++) {
    long frames = 0, warm = 10, rounds = fast ? 200000 : 5000;
    double start = 0;
    for (long i = 0; i < warm + rounds; i++) {
      if (i == warm) frames = 0, start = now();
      if (fast) {
        void *pcs[256];
        frames += unw_backtrace(pcs, 256);
        continue;
      }
      unw_context_t context;
      unw_cursor_t cursor;
      unw_getcontext(&context);
      unw_init_local(&cursor, &context);
      do frames++;
      while (unw_step(&cursor) > 0);
    }
    fprintf(stderr, "%f\n", (now() - start) / frames);
  }
  return sink;
}

static long small(int depth);

NOINLINE static long with_alloca(int depth) {
  volatile char *p = alloca(depth + 1);
  *p = 0;
  return small(depth) + *p;
}

NOINLINE static long many_registers(int depth) {
  long a = sink, b = sink, c = sink, d = sink, e = sink, f = sink, g = with_alloca(depth);
  return (a ^ g) * b + (c ^ g) * d + (e ^ g) * f;
}

NOINLINE static long small(int depth) { return (depth ? many_registers(depth - 1) : measure()) ^ sink; }

int main(void) {
  start_recording();
  sink = small(10);
  return 0;
}
