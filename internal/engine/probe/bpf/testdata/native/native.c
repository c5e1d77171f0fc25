#include <pthread.h>
#include "_cgo_export.h"

#define NOINLINE __attribute__((noinline))

static NOINLINE void touch(volatile char *page) { *page = 1; }

static NOINLINE void large_frame(char *page) {
	volatile char unused[20000];
	unused[0] = 0;
	touch(page);
	(void)unused[0];
}

NOINLINE void fault_in_c(char *page, uint64_t mark, uint64_t *where) {
	volatile uint64_t kept = mark;
	*where = (uintptr_t)&kept;
	large_frame(page);
	(void)kept;
}

struct job {
	char *page;
	uint64_t mark, *where;
};

static void *run(void *arg) {
	struct job *job = arg;
	fault_in_c(job->page, job->mark, job->where);
	return NULL;
}

int fault_on_thread(char *page, uint64_t mark, uint64_t *where) {
	struct job job = {page, mark, where};
	pthread_t thread;
	int err = pthread_create(&thread, NULL, run, &job);
	return err ? err : pthread_join(thread, NULL);
}

void call_back(uintptr_t handle, uint64_t mark, uint64_t *where) {
	volatile uint64_t kept = mark;
	*where = (uintptr_t)&kept;
	runHandle(handle);
	(void)kept;
}
