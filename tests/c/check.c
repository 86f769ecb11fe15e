#include "check.h"

#include <stdatomic.h>
#include <stdlib.h>

static atomic_long made, doomed;

void check_failed(const char *file, int line, const char *what, const char *detail) {
    fprintf(stderr, "%s:%d: failed: %s\n    %s\n", file, line, what, detail);
    abort();
}

void fail_allocation(long n) { doomed = n ? made + n : 0; }
bool allocation_failed(void) { return doomed && made >= doomed; }
long allocation_count(void) { return made; }

/* Relaxed, or the counter would order threads and hide races from TSan. */
static bool allowed(void) {
    return atomic_fetch_add_explicit(&made, 1, memory_order_relaxed) + 1 !=
           atomic_load_explicit(&doomed, memory_order_relaxed);
}

/* The linker's --wrap sends the library's allocations here. */
void *__real_malloc(size_t);
void *__real_calloc(size_t, size_t);
void *__real_realloc(void *, size_t);
void *__real_aligned_alloc(size_t, size_t);
void *__wrap_malloc(size_t n) { return allowed() ? __real_malloc(n) : NULL; }
void *__wrap_calloc(size_t n, size_t each) { return allowed() ? __real_calloc(n, each) : NULL; }
void *__wrap_realloc(void *p, size_t n) { return allowed() ? __real_realloc(p, n) : NULL; }
void *__wrap_aligned_alloc(size_t a, size_t n) {
    return allowed() ? __real_aligned_alloc(a, n) : NULL;
}
