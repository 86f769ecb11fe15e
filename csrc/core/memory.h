/* Host memory for array data. */
#ifndef NDP_CORE_MEMORY_H
#define NDP_CORE_MEMORY_H

#include "core/storage.h"

enum { NDP_DEFAULT_ALIGNMENT = 64, NDP_HUGE_BLOCK = 4 << 20 };

static inline bool ndp_is_power_of_two(uint64_t n) { return n && !(n & (n - 1)); }

static inline void *ndp_align_up(void *address, size_t alignment) {
    return (char *)address + (-(uintptr_t)address & (alignment - 1));
}

/* On success `owner->data` is the memory. `alignment` is a power of two. Blocks of NDP_HUGE_BLOCK
   bytes or more ask for huge pages. Fails with NDP_MEMORY_ERROR. */
ndp_status ndp_host_allocate(int64_t nbytes, size_t alignment, bool zeroed, ndp_owner *owner,
                             ndp_error *error);

#endif
