# A call whose native kernel gets its results' memory from a Python function.

cdef extern from "dispatch/environment.h":
    ctypedef struct ndp_environment:
        DLDevice device
        void *stream
        ndp_status (*allocate)(void *context, const DLTensor *prototype, ndp_array **out,
                               ndp_error *error) noexcept nogil
        void *context
    const ndp_environment *ndp_environment_swap(const ndp_environment *environment)
    ndp_status ndp_array_hold(ndp_array *array, ndp_array **out, ndp_error *error)
    ndp_status ndp_out_of_memory(ndp_error *error)


cdef ndp_status allocate_in_python(void *allocate, const DLTensor *prototype, ndp_array **out,
                                   ndp_error *error) noexcept with gil:
    cdef ndp_loan loan
    try:
        shape = tuple([prototype.shape[axis] for axis in range(prototype.ndim)])
        made = <NDArray?>(<object>allocate)(shape, dtype_object(prototype.dtype))
    except BaseException:  # one that escaped would pass for success
        return ndp_out_of_memory(error)
    ndpy_snapshot(made, &loan)
    cdef ndp_status status = ndp_array_hold(&loan.array, out, error)
    ndpy_loan_end(&loan)
    return status


def _call_with_allocator(allocate, Operator op not None, args):
    """op.call_boxed(args), where allocate(shape, dtype) gives each new NDArray on the CPU."""
    cdef ndp_environment environment
    environment.device = parse_device("cpu")
    environment.stream = NULL
    environment.allocate = allocate_in_python
    environment.context = <void *>allocate
    cdef const ndp_environment *outer = ndp_environment_swap(&environment)
    try:
        return op.call_boxed(args)
    finally:
        ndp_environment_swap(outer)
