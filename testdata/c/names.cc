namespace shop {
volatile long sink;

template <typename T> struct Cart {
	__attribute__((always_inline)) void add(T n) { sink = sink + n; }
	__attribute__((noinline)) void fill(T n);
	Cart() { add(1); }
};

template <typename T> void Cart<T>::fill(T n) {
	auto twice = [this](T i) { add(i), add(i + 1); };
	for (T i = 0; i < n; i++)
		twice(i);
}

void checkout(int n) {
	Cart<int>().fill(n);
	Cart<long>().fill(n);
}
} // namespace shop
