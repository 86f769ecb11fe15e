# The dispatch keys that an array carries, and keys as any argument names them.

cdef extern from "dispatch/keys.h" nogil:
    enum:
        NDP_KEY_COUNT
    const uint64_t NDP_LAYER_KEYS
    const char *ndp_key_name(int32_t key)
    int32_t ndp_key_named(const char *name)
    ndp_text ndp_keys_text(uint64_t keys)


def _key_names():
    """The name of each key, by its index."""
    return {i: ndp_key_name(i).decode() for i in range(NDP_KEY_COUNT) if ndp_key_name(i)}


cdef int key_index(key) except -1:
    if isinstance(key, str):
        index = ndp_key_named(c_text(key, "key"))
        if index < 0:
            raise ValueError(f"there is no dispatch key {key!r}; expected one of "
                             f"{', '.join(_key_names().values())}, or DispatchKey.new(name)")
        return index
    found = getattr(key, "_key_index", None)
    if type(found) is not int or not 0 < found < NDP_KEY_COUNT:
        raise TypeError(f"key is {type_name(key)}, expected a DispatchKey or its name")
    return found


cdef uint64_t any_key_bits(keys) except? 0:
    bits = getattr(keys, "_key_bits", None)
    if bits is not None:
        return bits
    if isinstance(keys, str) or not hasattr(keys, "__iter__"):
        return <uint64_t>1 << key_index(keys)
    cdef uint64_t union = 0
    for key in keys:
        union |= any_key_bits(key) if hasattr(key, "_key_bits") else <uint64_t>1 << key_index(key)
    return union


cdef uint64_t key_bits(object keys) except? 0:
    """The keys that an array is asked to carry."""
    cdef uint64_t bits = any_key_bits(keys)
    if bits & ~NDP_LAYER_KEYS:
        raise ValueError(
            f"an array can carry only layer keys, not {text(ndp_keys_text(bits & ~NDP_LAYER_KEYS))}"
            ", which follow from what the array is; make a layer with DispatchKey.new(name)")
    return bits
