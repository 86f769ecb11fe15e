# convert_tree's arrays and plain containers. ndport/_trees.py rebuilds the other containers.

cdef extern from "Python.h":
    Py_ssize_t reference_count "Py_REFCNT"(PyObject *object)
    bint next_entry "PyDict_Next"(object, Py_ssize_t *position, PyObject **key, PyObject **value)
    int set_entry "PyDict_SetItem"(object, object key, object value) except -1
    PyObject *list_item "PyList_GET_ITEM"(object, Py_ssize_t index)

cdef enum:
    DEEPEST_TREE = 200  # Python's recursion limit can be raised past what the C stack holds

cdef object UNFINISHED = object()


cdef inline bint is_plain(x) noexcept:
    return x is None or type(x) is int or type(x) is float or type(x) is str or type(x) is bool


cdef tuple steps_of(const ndp_array *array):
    cdef const DLTensor *tensor = &array.tensor
    return tuple([(tensor.shape[i], tensor.strides[i] if tensor.shape[i] > 1 else 0)
                  for i in range(tensor.ndim)])


cdef tuple memory_of(const ndp_array *array):
    """Where an array starts, and how many elements of which kind it has."""
    return (<uintptr_t>array.tensor.data + array.tensor.byte_offset,
            device_pair(array.tensor.device), dtype_name(array.tensor.dtype), array.size,
            array.flags & (NDP_F_PADDED | NDP_F_RAW))


cdef object holder_of(ndp_loan *loan):
    """An array that takes over the loan's hold. It has no axes, as the loan may be raw."""
    cdef int32_t ndim = loan.array.tensor.ndim
    cdef int64_t size = loan.array.size
    loan.array.tensor.ndim, loan.array.size = 0, 1
    try:
        return ndpy_wrap_loan(loan)
    finally:
        loan.array.tensor.ndim, loan.array.size = ndim, size


@cython.final
cdef class _Walk:
    """One call: it converts each object once, and gives arrays on the same memory the same copy."""

    cdef ndpy_needs needs
    cdef int depth
    cdef dict casts  # None, or the target dtype for each source dtype
    cdef object to, device, visit_other, ordered_dict
    cdef dict by_object  # from an id to the result, or to UNFINISHED while inside that container
    cdef dict by_view  # from memory and layout to the result
    cdef dict by_block  # from dense memory to a copy of it that has the same layout
    cdef dict by_result  # from the id of a result to where the target then moved it
    cdef list kept  # so that no id or address in a key is used again
    cdef readonly list path  # after an error, the steps from its place back to the root

    def __cinit__(self, visit_other, to, dtype, dict casts, device, order, copy, assume_writable):
        parse_conversion(&self.needs, to, dtype, device, order, copy, assume_writable)
        self.to, self.device, self.casts, self.visit_other = to, device, casts, visit_other
        self.ordered_dict = loaded("collections", "OrderedDict")
        self.by_object, self.by_view, self.by_block, self.by_result = {}, {}, {}, {}
        self.kept, self.path = [], []

    cpdef object visit(self, node):
        if is_plain(node):
            return node
        key = <uintptr_t><PyObject *>node
        result = self.by_object.get(key)
        if result is UNFINISHED:
            raise ValueError(f"this {type(node).__name__} contains itself")
        if result is None:
            self.kept.append(node)
            self.by_object[key] = UNFINISHED
            result = self.by_object[key] = self.rebuild(node)
        return result

    cdef inline object child(self, PyObject *node):
        """An item of a shallow copy. If only that and the original hold it, it cannot recur."""
        if reference_count(node) == 2 and not is_plain(<object>node):
            return self.rebuild(<object>node)
        return self.visit(<object>node)

    cdef object rebuild(self, node):
        cls = type(node)
        cdef const ndpy_reader *reader = ndpy_reader_of(<PyTypeObject *>cls)
        if is_target(reader.framework):
            return self.placed(node, reader)
        if self.depth == DEEPEST_TREE:
            raise ValueError(f"the tree is nested more than {DEEPEST_TREE} deep")
        self.depth += 1
        try:
            if cls is dict:
                return self.replace_values((<dict>node).copy())
            if cls is list:
                return self.replace_items(list(<list>node))
            if cls is tuple:
                return tuple(self.replace_items(list(<tuple>node)))
            if cls is not self.ordered_dict:
                return self.visit_other(self, node)
            made = node.copy()
            vars(made).update(vars(node))  # a state_dict keeps its versions there
            return self.replace_values(made)
        finally:
            self.depth -= 1

    cdef object replace_values(self, made):
        cdef Py_ssize_t position = 0
        cdef PyObject *key
        cdef PyObject *value
        while next_entry(made, &position, &key, &value):
            try:
                set_entry(made, <object>key, self.child(value))
            except Exception:
                self.path.append(f"[{<object>key!r}]")
                raise
        return made

    cdef list replace_items(self, list made):
        for index in range(len(made)):
            try:
                made[index] = self.child(list_item(made, index))
            except Exception:
                self.path.append(f"[{index}]")
                raise
        return made

    def array(self, x):
        return self.placed(x, ndpy_reader_of(Py_TYPE(x)))

    cdef inline object placed(self, x, const ndpy_reader *reader):
        result = self.convert(x, reader)
        if not self.needs.target.place:
            return result
        moved = self.by_result.get(<uintptr_t><PyObject *>result) if self.by_result else None
        if moved is None:
            moved = self.needs.target.place(
                result, x, self.to, self.device, self.needs.copy != NDPY_COPY_NEVER)
            if moved is not result:
                self.by_result[<uintptr_t><PyObject *>result] = moved
                self.kept.append(result)
        return moved

    cdef int choose_dtype(self, ndpy_needs *needs, source) except -1:
        cdef DType target = self.casts.get(source)
        if target is not None:
            needs.dtype = target.value
        return 0

    cdef object convert(self, x, const ndpy_reader *reader):
        cdef ndp_loan loan
        cdef ndpy_needs needs = self.needs
        cdef ndpy_source source = ndpy_source(
            <PyObject *>x, "x", ndpy_exchange_mode(&needs), NULL, False)
        if reader.framework == needs.target:
            if self.casts is not None:
                try:
                    self.choose_dtype(&needs, axes(x).dtype)
                except TypeError:
                    pass  # a dtype such as a JAX key's, which no map can name
            if fits_already(x, &needs):
                return x
        ndpy_read_source(&source, reader, &loan)
        try:
            if self.casts is not None:
                self.choose_dtype(&needs, axes(x).dtype if source.unresolved
                                  else dtype_object(loan.array.tensor.dtype))
            if needs.copy == NDPY_COPY_NEVER and needs.target.may_copy:
                return share_or_refuse(x, &needs)
            if not source.unresolved and loan.array.size:
                ndpy_assume_writable(&loan.array, &needs)
                if needs.target.may_copy or ndpy_obstacle(&loan, &needs):
                    return self.copy_once(&loan, &needs, &source)
            ndpy_satisfy(&loan, &needs, &source)
            return ndpy_write(&loan, needs.target)
        finally:
            ndpy_loan_end(&loan)

    cdef object copy_once(self, ndp_loan *loan, const ndpy_needs *needs, ndpy_source *source):
        memory, layout = memory_of(&loan.array), steps_of(&loan.array)
        cdef bint dense = not loan.array.flags & NDP_F_RAW and ndp_is_dense(&loan.array)
        result = self.by_view.get((memory, layout))
        if result is None and dense and memory in self.by_block:
            result = view_of_copy(self.by_block[memory], &loan.array, needs)
        if result is None:
            # The source object need not hold this memory: it may have made it on request.
            self.kept.append(holder_of(loan))
            ndpy_satisfy(loan, needs, source)
            if dense and steps_of(&loan.array) == layout:
                self.by_block[memory] = ndpy_wrap_loan(loan)
            result = ndpy_write(loan, needs.target)
        self.by_view[memory, layout] = result
        return result


cdef object view_of_copy(copy, const ndp_array *like, const ndpy_needs *needs):
    """The target's array on a dense block, with the shape and strides of `like`, or None."""
    cdef ndp_loan loan
    cdef ndpy_needs asked = needs[0]
    asked.copy = NDPY_COPY_IF_NEEDED
    ndpy_snapshot(copy, &loan)
    loan.array.tensor.ndim = like.tensor.ndim
    for axis in range(like.tensor.ndim):
        loan.shape[axis], loan.strides[axis] = like.tensor.shape[axis], like.tensor.strides[axis]
    try:
        return None if ndpy_obstacle(&loan, &asked) else ndpy_write(&loan, needs.target)
    finally:
        ndpy_loan_end(&loan)
