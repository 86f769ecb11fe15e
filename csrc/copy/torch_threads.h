/* Borrowing torch's threads. For milliseconds after a parallel op they spin, waiting for the next,
   and any other thread would have to fight them for a core. These functions are for pool.c, which
   has one thread at a time call the first two. */
#ifndef NDP_COPY_TORCH_THREADS_H
#define NDP_COPY_TORCH_THREADS_H

/* How many threads torch has, the caller's included, if they are spinning and this thread may use
   them. Otherwise 0. It never loads torch. */
int ndp_torch_threads_spinning(void);

/* Calls `work(0)` on this thread and `work(seat)` on up to `threads` - 1 of torch's, and waits. */
void ndp_torch_threads_run(void (*work)(int seat), int threads);

void ndp_torch_threads_before_fork(void);

/* For the child of a fork, which never borrows them. */
void ndp_torch_threads_forget(void);

#endif
