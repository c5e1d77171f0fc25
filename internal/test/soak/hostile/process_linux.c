//go:build cgo && (amd64 || arm64)

// Code that handles signals, sleeps and forks as if it had the process to itself.

#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "hostile.h"

uint64_t hostile_fork(uint64_t seed, int n) {
	pid_t child = fork();
	uint64_t result = hostile_mix(seed, n);
	if (child == 0)
		_exit(result % 256);
	int status = -1;
	while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
	}
	return WIFEXITED(status) && WEXITSTATUS(status) == (int)(result % 256) ? result : 0;
}

void hostile_block_all(int block) {
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(block ? SIG_BLOCK : SIG_UNBLOCK, &all, 0);
}

static struct {
	struct sigaction previous;
	atomic_int chain;
	atomic_llong caught;
} handlers[NSIG];

static void on_signal(int number, siginfo_t *info, void *context) {
	handlers[number].caught++;
	struct sigaction *previous = &handlers[number].previous;
	if (handlers[number].chain && previous->sa_handler != SIG_DFL && previous->sa_handler != SIG_IGN)
		previous->sa_sigaction(number, info, context);
}

int hostile_install(int number, int chain) {
	struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
	sigfillset(&action.sa_mask);
	handlers[number].chain = chain;
	return sigaction(number, 0, &handlers[number].previous) || sigaction(number, &action, 0);
}

int hostile_restore(int number) { return sigaction(number, &handlers[number].previous, 0); }

int64_t hostile_caught(int number) { return handlers[number].caught; }

void *hostile_sleeper(void *arg) {
	struct hostile_sleeps *sleeps = arg;
	int epoll = epoll_create1(EPOLL_CLOEXEC);
	struct epoll_event event;
	volatile uint64_t sink = 0;
	for (int i = 0; i < sleeps->count; i++) {
		*(volatile int *)&errno = EDOM;
		sink = hostile_mix(sink, 20000);
		sleeps->errno_changed += *(volatile int *)&errno != EDOM;
		int status = i % 16 == 0   ? poll(0, 0, 1)
		             : i % 16 == 1 ? epoll_wait(epoll, &event, 1, 1)
		                           : nanosleep(&(struct timespec){.tv_nsec = 50000}, 0);
		sleeps->interrupted += status != 0;
	}
	close(epoll);
	return 0;
}

// The sleeper has a thread of its own, since Go's preemption can interrupt one of Go's.
int hostile_sleep(struct hostile_sleeps *sleeps) {
	pthread_t thread;
	return pthread_create(&thread, 0, hostile_sleeper, sleeps) || pthread_join(thread, 0);
}
