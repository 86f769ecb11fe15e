/* Releasing owners that may need Python, without ever blocking on the GIL. */
#ifndef NDP_BINDING_BASE_RELEASE_H
#define NDP_BINDING_BASE_RELEASE_H

#include "binding/base/errors.h"
#include "core/storage.h"

/* Installs ndp_host_gate and the fork handler. `main_thread` is the main thread's identifier, or 0.
   Fails with ImportError where ndpy_holds_gil would be wrong. */
int ndpy_release_init(unsigned long main_thread);

/* For atexit. Finishes what is queued; what threads without the GIL release later is leaked. */
void ndpy_release_shutdown(void);

/* Any thread, at any time. */
bool ndpy_holds_gil(void);

extern _Atomic(ndp_storage *) ndpy_release_queue;
void ndpy_drain_queue(void);

/* Entry points call this with the GIL. It may run any Python code. */
static inline void ndpy_drain(void) {
    if (NDP_UNLIKELY(atomic_load_explicit(&ndpy_release_queue, memory_order_relaxed)))
        ndpy_drain_queue();
}

#endif
