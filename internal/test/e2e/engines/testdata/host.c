// A C program with threads and a SIGPROF profiler of its own. It prints the CPU time
// of its threads and of the Go code, and how many periods its own handler counted.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/time.h>
#include <time.h>

void StartProfiler(void);
void StopProfiler(void);
void WorkInGo(void);

static atomic_long ticks, threads_cpu;

static void on_tick(int signal) { ticks++; }

static long cpu(clockid_t clock) {
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

static pthread_barrier_t go;

__attribute__((noinline)) static void *host_thread(void *early) {
	if (early)
		pthread_barrier_wait(&go);
	while (cpu(CLOCK_THREAD_CPUTIME_ID) < 400000000)
		for (volatile int i = 0; i < 100000; i++) {
		}
	threads_cpu += cpu(CLOCK_THREAD_CPUTIME_ID);
	return 0;
}

int main(void) {
	sigaction(SIGPROF, &(struct sigaction){.sa_handler = on_tick, .sa_flags = SA_RESTART | SA_ONSTACK}, 0);
	pthread_t early, late;
	pthread_barrier_init(&go, 0, 2);
	pthread_create(&early, 0, host_thread, &go);

	StartProfiler();
	setitimer(ITIMER_PROF, &(struct itimerval){{0, 20000}, {0, 20000}}, 0);
	pthread_barrier_wait(&go);
	pthread_join(early, 0);
	pthread_create(&late, 0, host_thread, 0);
	pthread_join(late, 0);
	long counted = ticks;
	setitimer(ITIMER_PROF, &(struct itimerval){0}, 0);

	long before = cpu(CLOCK_PROCESS_CPUTIME_ID);
	WorkInGo();
	long in_go = cpu(CLOCK_PROCESS_CPUTIME_ID) - before;
	StopProfiler();
	printf("%ld %ld %ld\n", (long)threads_cpu, in_go, counted * 20000000);
	return 0;
}
