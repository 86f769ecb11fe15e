# Dispatch keys as numbers. The classes that users see are in ndport/_ops/keys.py.

def _key_index(key):
    return key_index(key)


def _key_bits(keys):
    return any_key_bits(keys)


def _new_key(name):
    cdef ndp_error error
    cdef int32_t key = 0
    check(ndp_key_make(c_text(name, "name"), &key, &error), &error)
    return key


def _with_any_keys(NDArray array not None, uint64_t bits):
    return keyed_view(array, bits)


def _change_thread_keys(bint exclude, uint64_t add, uint64_t remove):
    """Changes this thread's included or excluded keys, and returns what they were."""
    cdef uint64_t sets[2]
    sets[0] = sets[1] = 0
    ndp_thread_keys_swap(&sets[0], &sets[1])
    cdef uint64_t before = sets[exclude]
    sets[exclude] = (before | add) & ~remove
    ndp_thread_keys_swap(&sets[0], &sets[1])
    return before
