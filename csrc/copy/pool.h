/* The worker threads. */
#ifndef NDP_COPY_POOL_H
#define NDP_COPY_POOL_H

enum { NDP_MAX_THREADS = 1024 };

/* The CPUs on which this thread may run. */
int ndp_count_cpus(void);

/* Calls `work(context, seat)` on this thread with seat 0, and on up to `threads` - 1 others with
   the seats after it, then waits for those calls. The others are only an offer of help: none may
   come, so each call takes work from a shared supply until it is empty. */
void ndp_pool_run(void (*work)(void *context, int seat), void *context, int threads);

#endif
