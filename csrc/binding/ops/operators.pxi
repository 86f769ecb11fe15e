# Operators, as Python sees them.

cdef uint64_t key_bits(object keys) except? 0:
    raise NotImplementedError("dispatch keys")
