# Handles on the registry, for ndport/_ops/library.py.

cdef extern from "binding/ops/python_kernel.h":
    uintptr_t ndpy_new_ticket()

# The registry never frees what a call may be reading, so it holds a ticket and not the function.
# Typed as a dict, get() would borrow the function, which a free-threaded remove() can free.
cdef object python_kernels = {}


cdef public object ndpy_invoke_kernel(uintptr_t ticket, const ndp_op *op, uint64_t keys_below,
                                      args):
    kernel = python_kernels.get(ticket)
    if kernel is None:
        return <object>ndpy_removed_kernel
    return kernel(operator_object(op), keys_below, args)


cdef object library_path(const ndp_library *library):
    return os.fsdecode(library.path) if library.path else None


cdef str override_warning(const ndp_registration *registration):
    key = ndp_key_name(registration.key).decode() if registration.key else "catch-all"
    if registration.target[0]:
        return f"the new {key} kernel of {registration.target.decode()} overrides an earlier one"
    return f"the new {key} fallback overrides an earlier one"


@cython.final
cdef class _LibraryHandle:
    cdef ndp_library *library
    cdef dict registrations  # addresses, by ticket

    def __cinit__(self, name, bint replace):
        cdef ndp_error error
        cdef bytes encoded = c_text(name, "the namespace")
        check(ndp_library_open(encoded, False, &self.library, &error), &error)
        self.registrations = {}
        if replace:
            ndp_registry_retire(encoded)

    def define(self, schema):
        cdef ndp_error error
        cdef const ndp_op *op = NULL
        check(ndp_library_define(self.library, c_text(schema, "schema"), &op, &error), &error)
        return operator_object(op)

    def add(self, name, int key, function):
        """Registers function(op, keys_below, args). Gives a ticket, and a warning or None."""
        cdef ndp_error error
        cdef ndp_kernel kernel
        cdef ndp_registration *registration = NULL
        cdef const char *target = NULL
        if name is not None:
            encoded = c_text(name, "name")
            target = encoded
        ticket = ndpy_new_ticket()
        memset(&kernel, 0, sizeof(kernel))
        kernel.boxed = ndpy_python_kernel
        kernel.context = <void *><uintptr_t>ticket
        python_kernels[ticket] = function
        if ndp_library_add(self.library, target, key, NULL if function is None else &kernel,
                           True, &registration, &error):
            del python_kernels[ticket]
            ndpy_raise(&error)
        self.registrations[ticket] = <uintptr_t>registration
        return ticket, override_warning(registration) if registration.overrides else None

    def remove(self, ticket):
        cdef uintptr_t registration = self.registrations.pop(ticket, 0)
        # A call that finds no function chooses again, so the registration must have gone first.
        if registration:
            ndp_registration_remove(<ndp_registration *>registration)
            python_kernels.pop(ticket, None)

    def close(self):
        ndp_library_close(self.library)
        for ticket in list(self.registrations):
            self.remove(ticket)


def _load_library(bytes path not None):
    """Gives the library's namespace, and a warning for each kernel that it overrides."""
    cdef ndp_error error
    cdef ndp_library *library = NULL
    check(ndp_load_file(path, &library, &error), &error)
    warnings = []
    cdef const ndp_registration *registration = library.registrations
    while registration:
        if registration.overrides:
            warnings.append(override_warning(registration))
        registration = registration.next_in_library
    return new_namespace(library.name.decode() + "::", library), warnings
