# Checking the arguments that many functions share.

cdef inline int check(ndp_status status, const ndp_error *error) except -1:
    return 0 if status == NDP_OK else ndpy_raise(error)


cdef str type_name(x):
    cls = type(x)
    module = cls.__module__
    return cls.__qualname__ if module == "builtins" else f"{module}.{cls.__qualname__}"


cdef inline str text(ndp_text value):
    return value.text.decode()


cdef bytes c_text(value, str name):
    if not isinstance(value, str):
        raise TypeError(f"{name} is {type_name(value)}, expected a str")
    if "\0" in value:
        raise ValueError(f"{name} has a NUL at column {value.index(chr(0)) + 1}")
    return value.encode()


cdef str dtype_name(DLDataType dtype):
    return text(ndp_dtype_text(dtype))


cdef inline void hold(ndp_loan *loan, owner) noexcept:
    Py_INCREF(owner)
    ndpy_loan_hold(loan, <PyObject *>owner)
    if type(owner) is memoryview:
        loan.owner_flags |= NDPY_OWNER_LOCKS_BUFFER


cdef extern from "Python.h":
    long long PyLong_AsLongLongAndOverflow(object value, int *overflow)


cdef inline int64_t parse_integer(value, str name) except? -1:
    cdef int overflow = 1
    cdef int64_t number = 0
    if type(value) is int:
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
    return parse_other_integer(value, name) if overflow else number


cdef int64_t parse_other_integer(value, str name) except? -1:
    if type(value) is not int and (type(value) is bool or not PyIndex_Check(value)):
        raise TypeError(f"{name}: expected an integer, got {type_name(value)}")
    try:
        return <int64_t>value if type(value) is int else <int64_t>value.__index__()
    except OverflowError:
        raise ValueError(f"{name}: expected an integer that fits in int64") from None


cdef int parse_integers(values, str name, int64_t *out) except -1:
    """Reads an integer or a sequence of at most NDP_MAX_DIMS, and returns how many."""
    cdef tuple items
    cdef Py_ssize_t i
    if type(values) is tuple:
        items = <tuple>values
    elif isinstance(values, (str, bytes, dict, set, frozenset)):
        raise TypeError(f"{name}: expected a sequence of integers, got {type_name(values)}")
    elif hasattr(values, "__len__") and getattr(values, "ndim", 1) != 0:
        if len(values) > NDP_MAX_DIMS:
            raise ValueError(f"{name} has {len(values)} axes, expected at most {NDP_MAX_DIMS}")
        items = tuple(values)
    else:
        items = (values,)
    if len(items) > NDP_MAX_DIMS:
        raise ValueError(f"{name} has {len(items)} axes, expected at most {NDP_MAX_DIMS}")
    for i in range(len(items)):
        out[i] = parse_integer(items[i], name)
    return <int>len(items)


cdef tuple integers_tuple(int32_t count, const int64_t *values):
    return tuple([values[i] for i in range(count)])


cdef int parse_choice(value, str name, tuple choices) except -1:
    if isinstance(value, str) and value in choices:
        return choices.index(value)
    raise (ValueError if isinstance(value, str) else TypeError)(
        f"{name} is {value!r}, expected one of {', '.join(map(repr, choices))}")


cdef tuple DYNAMISMS = ("static", "bounded", "unbounded")


cdef inline int parse_dynamism(value) except -1:
    if value is DYNAMISMS[NDP_BOUNDED]:
        return NDP_BOUNDED
    return parse_choice(value, "dynamism", DYNAMISMS)


cdef inline int parse_order(order) except -1:
    """Returns the character, or 0 for None."""
    if order is None:
        return 0
    return ord("F") if parse_choice(order, "order", ("C", "F")) else ord("C")


cdef int64_t parse_alignment(value, str name) except -1:
    cdef int64_t alignment = parse_integer(value, name)
    if alignment < 0 or alignment & (alignment - 1):
        raise ValueError(f"{name} is {alignment}, expected 0 or a power of two")
    return alignment


cdef void *parse_address(value, str name) except? NULL:
    if type(value) is bool or not PyIndex_Check(value):
        raise TypeError(f"{name}: expected an integer, got {type_name(value)}")
    try:
        return <void *><uintptr_t>value.__index__()
    except OverflowError:
        raise ValueError(f"{name} is {value}, expected 0 to 2**64 - 1") from None
