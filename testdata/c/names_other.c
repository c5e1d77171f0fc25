// A second unit, which link-time optimization inlines across.
extern volatile long sink;
__attribute__((visibility("hidden"))) long scale(long n) { return n * sink + 5; }
