// A library that computes by throwing, through frames that have destructors.

#include <cstdint>
#include <string>

struct Result {
	uint64_t seed;
};

__attribute__((noinline)) void library_throw(uint64_t seed, int depth) {
	std::string owned(100, 'x');
	if (depth > 0)
		library_throw(seed, depth - 1);
	for (int n = 0; n < 1000; n++)
		seed = (seed ^ seed >> 29) * 6364136223846793005u + 1;
	throw Result{seed};
}

extern "C" uint64_t library_mix(uint64_t seed, int n) {
	for (int i = 0; i < n / 1000; i++) {
		try {
			library_throw(seed, i % 6);
		} catch (const Result &result) {
			seed = result.seed;
		}
	}
	return seed;
}
