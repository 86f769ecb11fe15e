/* Reading a clock. */
#ifndef NDP_COPY_CLOCK_H
#define NDP_COPY_CLOCK_H

#include <stdint.h>
#include <time.h>

/* -1 if there is no such clock. */
static inline int64_t ndp_nanoseconds(clockid_t clock) {
    struct timespec now;
    return clock_gettime(clock, &now) ? -1 : now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline int64_t ndp_now(void) { return ndp_nanoseconds(CLOCK_MONOTONIC); }

#endif
