// A library to load and unload. Each value of PADDING gives another layout.

#include <stdint.h>

uint64_t library_mix(uint64_t seed, int n) {
	volatile char frame[PADDING];
	for (frame[0] = 0; n > 0; n--)
		seed = (seed ^ seed >> 29) * 6364136223846793005u + 1;
	return seed + frame[0];
}
