#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE /* madvise */
#endif
#include "core/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

static void release_block(void *block, void *data) {
    (void)data;
    free(block);
}

ndp_status ndp_host_allocate(int64_t nbytes, size_t alignment, bool zeroed, ndp_owner *owner,
                             ndp_error *error) {
    const bool huge = nbytes >= NDP_HUGE_BLOCK;
    if (huge && alignment < HUGE_PAGE) alignment = HUGE_PAGE;
    /* Aligning by hand lets calloc hand over fresh pages without touching them. */
    ptrdiff_t padded;
    void *block = NULL;
    if (!__builtin_add_overflow(nbytes, alignment - 1, &padded))
        block = zeroed ? calloc(1, (size_t)padded) : malloc((size_t)padded);
    if (!block)
        return ndp_set_error(error, NDP_MEMORY_ERROR, "cannot allocate %" PRId64 " bytes", nbytes);
    *owner = (ndp_owner){release_block, block, ndp_align_up(block, alignment)};
#ifdef MADV_HUGEPAGE
    if (huge) madvise(owner->data, (size_t)nbytes, MADV_HUGEPAGE); /* advice: it may be declined */
#endif
    return NDP_OK;
}
