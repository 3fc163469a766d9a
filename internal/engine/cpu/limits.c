// Loads that find the machine's peak arithmetic and memory rates.
#include "kernels.h"

enum { BURNS_PER_THREAD = 16, READ_TASK_BYTES = 1 << 20 };

struct probe {
	const struct kernel_class *kernels;
	const char *data;
	int streams;
	_Atomic int64_t total;
};

static void burn_task(void *arg, int task, int thread) {
	struct probe *p = arg;
	(void)task, (void)thread;
	p->total += (int64_t)p->kernels->burn();
}

static void read_task(void *arg, int task, int thread) {
	struct probe *p = arg;
	(void)thread;
	p->total += p->kernels->read(p->data + (int64_t)task * READ_TASK_BYTES, READ_TASK_BYTES, p->streams);
}

static void run(struct engine *e, task_fn fn, struct probe *p, int tasks) {
	pool_wake(e->pool);
	pool_run(e->pool, fn, p, tasks);
	pool_rest(e->pool);
}

double cpu_burn_flops(struct engine *e) {
	struct probe p = {.kernels = e->kernels};
	run(e, burn_task, &p, e->threads * BURNS_PER_THREAD);
	return (double)p.total;
}

double cpu_read_bytes(struct engine *e, const char *data, int64_t size, int streams) {
	struct probe p = {.kernels = e->kernels, .data = data, .streams = streams};
	int tasks = (int)(size / READ_TASK_BYTES);
	run(e, read_task, &p, tasks);
	return (double)tasks * READ_TASK_BYTES;
}
