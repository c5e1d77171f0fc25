#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct sigaction before;
static atomic_int counts[2], thread_id;
static pthread_t thread;

static void handler(int signo, siginfo_t *info, void *context) {
	int on_thread = syscall(SYS_gettid) == thread_id;
	before.sa_sigaction(signo, info, context);
	counts[on_thread]++; // after the call, so that registers must survive it
}

void handle(void) {
	struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK};
	sigfillset(&action.sa_mask);
	counts[0] = counts[1] = 0;
	sigaction(SIGURG, NULL, &before);
	sigaction(SIGURG, &action, NULL);
}

void restore(void) { sigaction(SIGURG, &before, NULL); }

int caught(int on_thread) { return counts[on_thread]; }

static void *spin(void *result) {
	volatile char deep[128 << 10];
	thread_id = syscall(SYS_gettid);
	while (thread_id != 0)
		deep[0] = deep[sizeof deep - 1] = 0;
	return result;
}

int start_thread(void) {
	pthread_attr_t attr;
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, 1 << 20);
	int failed = pthread_create(&thread, &attr, spin, NULL);
	pthread_attr_destroy(&attr);
	while (!failed && thread_id == 0)
		sched_yield();
	return thread_id;
}

void stop_thread(void) {
	thread_id = 0;
	pthread_join(thread, NULL);
}

void callBack(void);

void read_then_call(int fd) {
	char byte;
	while (read(fd, &byte, 1) < 0)
		continue;
	callBack();
}
