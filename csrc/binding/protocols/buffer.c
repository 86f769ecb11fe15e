#include "binding/protocols/buffer.h"

#include "binding/streams/copies.h"
#include "core/layout.h"

bool ndpy_dtype_of_kind(char kind, Py_ssize_t itemsize, DLDataType *out) {
    static const char kinds[] = {
        [kDLInt] = 'i', [kDLUInt] = 'u', [kDLFloat] = 'f', [kDLComplex] = 'c', [kDLBool] = 'b'};
    const char *found = kind ? memchr(kinds, kind, sizeof kinds) : NULL;
    if (!found || itemsize < 1 || itemsize > 16) return false;
    *out = (DLDataType){(uint8_t)(found - kinds), (uint8_t)(itemsize * 8), 1};
    return ndp_dtype_is_valid(*out);
}

static char kind_of_format(const char *format) {
    if (format[0] == 'Z') return format[1] && strchr("efd", format[1]) && !format[2] ? 'c' : 0;
    if (!format[0] || format[1]) return 0;
    switch (format[0]) {
    case 'e':
    case 'f':
    case 'd': return 'f';
    case 'F':
    case 'D': return 'c';
    case '?': return 'b';
    default: return strchr("bhilqn", format[0]) ? 'i' : strchr("BHILQNc", format[0]) ? 'u' : 0;
    }
}

ndpy_outcome ndpy_describe_buffer(ndp_loan *loan, const Py_buffer *view) {
    const char *format = view->format ? view->format : "B";
    const char order = format[0];
    const bool big = order == '>' || order == '!';
    const bool prefixed = big || order == '<' || order == '=' || order == '@' || order == '^';
    DLTensor *tensor = &loan->array.tensor;
    if (view->suboffsets ||
        !ndpy_dtype_of_kind(kind_of_format(format + prefixed), view->itemsize, &tensor->dtype)) {
        PyErr_Format(PyExc_BufferError,
                     "the buffer has format '%s'%s, expected plain numbers; from_buffer() reads "
                     "its bytes as a dtype that you name",
                     format, view->suboffsets ? " and suboffsets" : "");
        return NDPY_FAILED;
    }
    tensor->data = view->buf;
    tensor->device = NDP_CPU;
    if (view->readonly) loan->array.flags |= NDP_F_READONLY;
    if (view->itemsize > 1 && (PY_BIG_ENDIAN ? order == '<' : big))
        loan->array.flags |= NDP_F_SWAPPED;
    return ndpy_describe_bytes(loan, view->ndim, view->shape, view->strides);
}

/* NumPy gives 'q' a scalar type of its own where long has 64 bits, so 'l' comes first. */
static const char *const formats[NDP_DTYPE_COUNT] = {[NDP_ID_bool] = "?",
                                                     [NDP_ID_int8] = "b",
                                                     [NDP_ID_int16] = "h",
                                                     [NDP_ID_int32] = "i",
                                                     [NDP_ID_int64] = sizeof(long) == 8 ? "l" : "q",
                                                     [NDP_ID_uint8] = "B",
                                                     [NDP_ID_uint16] = "H",
                                                     [NDP_ID_uint32] = "I",
                                                     [NDP_ID_uint64] =
                                                         sizeof(long) == 8 ? "L" : "Q",
                                                     [NDP_ID_float16] = "e",
                                                     [NDP_ID_float32] = "f",
                                                     [NDP_ID_float64] = "d",
                                                     [NDP_ID_complex64] = "Zf",
                                                     [NDP_ID_complex128] = "Zd"};

/* A buffer holds the storage and has its own dims, so a resize leaves it as it was. */
typedef struct buffer_block {
    ndp_storage *storage;
    Py_ssize_t dims[];
} buffer_block;

static bool asks(int flags, int request) { return (flags & request) == request; }

static const char *obstacle(const ndp_array *array, int flags) {
    const bool c_order = ndp_is_contiguous(array, 'C'), f_order = ndp_is_contiguous(array, 'F');
    if (array->tensor.dtype.lanes != 1 || !formats[ndp_dtype_id(array->tensor.dtype)])
        return "the buffer protocol has no format for its dtype; view(\"uint8\") gives its bytes";
    if ((flags & PyBUF_WRITABLE) && (array->flags & NDP_F_READONLY))
        return "it is read-only, and a writable buffer was asked for";
    if (((asks(flags, PyBUF_C_CONTIGUOUS) || !asks(flags, PyBUF_STRIDES)) && !c_order) ||
        (asks(flags, PyBUF_F_CONTIGUOUS) && !f_order) ||
        (asks(flags, PyBUF_ANY_CONTIGUOUS) && !c_order && !f_order))
        return "it is not contiguous in the order that was asked for; call contiguous() first";
    return NULL;
}

static int export_buffer(PyObject *self, ndp_loan *loan, Py_buffer *view, int flags) {
    static _Alignas(64) char no_data[1]; /* consumers take NULL for a failure */
    const DLTensor *tensor = &loan->array.tensor;
    if (ndpy_host_access(&loan->array, "the array") < 0) return -1;
    const char *reason = obstacle(&loan->array, flags);
    if (reason) {
        PyErr_Format(PyExc_BufferError, "this %s array cannot be a buffer: %s",
                     ndp_dtype_text(tensor->dtype).text, reason);
        return -1;
    }
    const int ndim = tensor->ndim;
    buffer_block *block = PyMem_Malloc(sizeof *block + 2 * (size_t)ndim * sizeof(Py_ssize_t));
    if (!block) {
        PyErr_NoMemory();
        return -1;
    }
    block->storage = ndp_storage_retain(loan->array.storage);
    const Py_ssize_t itemsize = tensor->dtype.bits / 8;
    /* CPython's test of contiguity does not excuse the strides of an empty array. */
    if (loan->array.size == 0) ndp_dense_strides(ndim, loan->shape, NULL, loan->strides);
    for (int axis = 0; axis < ndim; axis++) {
        block->dims[axis] = loan->shape[axis];
        block->dims[ndim + axis] = loan->strides[axis] * itemsize;
    }
    *view = (Py_buffer){
        .buf = tensor->data ? tensor->data : no_data,
        .obj = Py_NewRef(self),
        .len = ndp_nbytes(&loan->array),
        .itemsize = itemsize,
        .readonly = (loan->array.flags & NDP_F_READONLY) != 0,
        .ndim = asks(flags, PyBUF_ND) ? ndim : 1,
        .format = flags & PyBUF_FORMAT ? (char *)formats[ndp_dtype_id(tensor->dtype)] : NULL,
        .shape = asks(flags, PyBUF_ND) && ndim ? block->dims : NULL,
        .strides = asks(flags, PyBUF_STRIDES) && ndim ? block->dims + ndim : NULL,
        .internal = block};
    return 0;
}

int ndpy_get_buffer(PyObject *self, Py_buffer *view, int flags) {
    ndp_loan loan;
    ndpy_snapshot(self, &loan);
    PyObject *cleared = view->obj; /* Cython has put None there */
    const int result = export_buffer(self, &loan, view, flags);
    if (result == 0) Py_XDECREF(cleared);
    ndpy_loan_end(&loan);
    return result;
}

void ndpy_release_buffer(Py_buffer *view) {
    buffer_block *block = view->internal;
    ndp_storage_release(block->storage);
    PyMem_Free(block);
}
