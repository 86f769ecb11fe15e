/* Dispatch keys: their names, and those that a thread includes and excludes. */
#ifndef NDP_DISPATCH_KEYS_H
#define NDP_DISPATCH_KEYS_H

#include <stdatomic.h>

#include "core/device.h"
#include "ndport/ops.h"

enum { NDP_KEY_FIRST_LAYER = NDP_KEY_AUTOGRAD + 1, NDP_KEY_PROFILE = 63, NDP_KEY_COUNT };

#define NDP_KEYS_BELOW(key) (NDP_KEY_BIT(key) - 1)
#define NDP_BACKEND_KEYS (NDP_KEYS_BELOW(NDP_KEY_META) & ~NDP_KEY_BIT(NDP_KEY_ANY))
#define NDP_LAYER_KEYS (~NDP_KEYS_BELOW(NDP_KEY_FIRST_LAYER))

/* Of a set that is not empty. */
static inline ndp_key ndp_highest_key(ndp_keyset keys) { return 63 - __builtin_clzll(keys); }

/* "CPU". NULL if there is no such key. The text is never freed. */
const char *ndp_key_name(ndp_key key);

/* The key of that name, or -1. */
ndp_key ndp_key_named(const char *name);

/* "CPU, Meta", lowest first; "none" for an empty set. */
ndp_text ndp_keys_text(ndp_keyset keys);

/* The layer of that name, made if it is new. Fails with NDP_VALUE_ERROR on a name that is reserved
   or no identifier, and with NDP_RUNTIME_ERROR when there is no key left. */
ndp_status ndp_key_make(const char *name, ndp_key *out, ndp_error *error);

typedef struct ndp_thread_keys {
    ndp_keyset included, excluded;
} ndp_thread_keys;

/* How many threads have keys. While none has, calls skip the thread-local lookup. */
extern _Atomic int ndp_threads_with_keys;

ndp_thread_keys ndp_thread_keys_get(void);
void ndp_thread_keys_swap(ndp_keyset *included, ndp_keyset *excluded);

/* `(keys | included) - excluded`. */
static inline ndp_keyset ndp_with_thread_keys(ndp_keyset keys) {
    if (NDP_LIKELY(!atomic_load_explicit(&ndp_threads_with_keys, memory_order_relaxed)))
        return keys;
    const ndp_thread_keys thread = ndp_thread_keys_get();
    return (keys | thread.included) & ~thread.excluded;
}

#endif
