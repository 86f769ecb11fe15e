#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE /* madvise, mincore */
#endif
#include "copy/pages.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "copy/pool.h"
#include "core/memory.h"

#ifdef MADV_POPULATE_WRITE

enum { PIECE = 64 << 10 }; /* a multiple of any page size */

static bool populate(void *start, int seat, int64_t first, int64_t last) {
    (void)seat;
    const size_t length = (size_t)(last - first) * PIECE;
    return madvise((char *)start + first * PIECE, length, MADV_POPULATE_WRITE) == 0;
}

void ndp_will_fill(void *data, int64_t nbytes) {
    static _Atomic(void *) latest; /* a loop gets one block again and again, and need not ask */
    if (nbytes < 2 * PIECE || nbytes >= NDP_HUGE_BLOCK || atomic_exchange(&latest, data) == data)
        return;
    char *const start = (char *)data - (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    const int64_t pieces = nbytes / PIECE;
    unsigned char resident;
    if (mincore(start + (pieces - 1) * PIECE, 1, &resident) == 0 && !(resident & 1))
        ndp_pool_run(&(ndp_job){populate, start, pieces, ndp_threads_for_job(), false});
}

#else

void ndp_will_fill(void *data, int64_t nbytes) { (void)data, (void)nbytes; }

#endif
