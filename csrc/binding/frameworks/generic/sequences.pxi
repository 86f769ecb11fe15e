# Python scalars and nested sequences. NumPy builds the array; this guards what it would lose.

cdef bint is_sequence(x) except -1:
    if type(x) is list or type(x) is tuple:
        return True
    from collections.abc import Sequence
    return isinstance(x, Sequence) and not isinstance(x, str) and not PyObject_CheckBuffer(x)


cdef inline bint is_number(x) except -1:
    return isinstance(x, (float, int, complex))


cdef object plain_nest(x, int depth, bint *fractional, set leaves):
    """The same nest with every array in it read by our own readers, so that their checks apply.

    `leaves` gets the dtype of each array, and None for Python numbers.
    """
    if is_number(x):
        fractional[0] |= not isinstance(x, int)
        leaves.add(None)
        return x
    if not is_sequence(x):
        leaf = convert(x, "numpy")
        leaves.add(leaf.dtype)
        # ml_dtypes' promotions can lose values, so mixing is left to NumPy's own dtypes.
        if not is_numpy_builtin(parse_dtype(leaf.dtype)):
            leaf = python_values(asarray(leaf))
        fractional[0] |= leaf.dtype.kind in "fc"
        return leaf
    if depth == NDP_MAX_DIMS:
        raise ValueError(f"the sequence is nested more than {NDP_MAX_DIMS} deep")
    return [plain_nest(item, depth + 1, fractional, leaves) for item in x]


cdef object array_of_values(x, DLDataType wanted):
    """`wanted` has 0 lanes if the caller named no dtype."""
    import numpy
    cdef bint fractional = False
    cdef int kind = ndp_dtype_kind(wanted) if wanted.lanes else -1
    leaves = set()
    nest = plain_nest(x, 0, &fractional, leaves)
    array = numpy.array(nest)
    if len(leaves) == 1 and None not in leaves:
        return array.astype(leaves.pop(), copy=False)
    if array.size == 0:
        return array.astype("bool") if wanted.lanes else array
    if array.dtype.kind != "O" and (fractional or array.dtype.kind != "f"):
        return array
    # NumPy found no integer dtype for the integers, and has rounded them or kept them as objects.
    if fractional or kind >= NDP_KIND_FLOAT:
        try:
            return numpy.array(nest, "float64")
        except TypeError:
            return numpy.array(nest, "complex128")
    exact = numpy.array(nest, "O")
    low, high = exact.min(), exact.max()
    if low >= 0 and high < 1 << 64 or low >= -(1 << 63) and high < 1 << 63:
        return exact.astype("uint64" if high >= 1 << 63 else "int64")
    raise OverflowError(
        "the integers fit neither int64 nor uint64; dtype='float64' takes them, rounded")
