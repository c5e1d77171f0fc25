#pragma once

#include <stdint.h>

// Each function that takes a seed returns hostile_mix(seed, n), by a hard road, or
// another number if something went wrong on the way.
uint64_t hostile_mix(uint64_t seed, int n);
uint64_t hostile_longjmp(uint64_t seed, int n);
uint64_t hostile_malloc(uint64_t seed, int n);
uint64_t hostile_junk(uint64_t seed, int n, int depth);
uint64_t hostile_contexts(uint64_t seed, int n);
uint64_t hostile_fork(uint64_t seed, int n);
uint64_t hostile_library(uint64_t seed, int n, const char *path, int keep);

enum hostile_thread { TIGHT_STACK, BLOCKED, BLOCKED_TO_THE_END, CONTEXTS, CALLS_GO };
uint64_t hostile_thread(uint64_t seed, int n, enum hostile_thread kind);

int hostile_install(int number, int chain);
int hostile_restore(int number);
int64_t hostile_caught(int number);
void hostile_block_all(int block);

struct hostile_sleeps {
	int count, interrupted, errno_changed;
};
int hostile_sleep(struct hostile_sleeps *sleeps);
