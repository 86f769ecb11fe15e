#include "binding/exchange/satisfy.h"

#include "binding/exchange/copy.h"
#include "binding/exchange/immutable.h"
#include "binding/protocols/capsule.h"
#include "binding/streams/copies.h"
#include "binding/streams/ordering.h"
#include "core/layout.h"
#include "core/memory.h"
#include "cuda/driver.h"

void (*_Atomic ndpy_copy_observer)(const ndp_array *copy, const char *reason);

/* ---- Whether to copy ---- */

static inline __attribute__((always_inline)) const char *
target_obstacle(const ndp_array *array, const ndpy_framework *target) {
    const uint32_t lacks = ~target->accepts;
    if (NDP_UNLIKELY(array->tensor.dtype.bits < 8)) {
        if (!(array->flags & NDP_F_PADDED) && (lacks & NDPY_ACCEPTS_PACKED))
            return "the data is packed, which %s cannot share";
        if ((array->flags & NDP_F_PADDED) && (lacks & NDPY_ACCEPTS_PADDED))
            return "the data is padded, which %s cannot share";
    }
    if ((array->flags & NDP_F_READONLY) && (lacks & NDPY_ACCEPTS_READONLY))
        return "the memory is read-only, and %s would make it writable "
               "(assume_writable=True shares it)";
    if ((array->flags & NDP_F_READONLY) && NDP_UNLIKELY(target->placement) &&
        !ndp_device_has(array->tensor.device, NDP_HOST_READABLE))
        return "the memory is read-only, and on a device %s would write to it if it were donated "
               "(assume_writable=True shares it)";
    if ((lacks & NDPY_ACCEPTS_GAPS) && !ndp_is_dense(array))
        return "%s cannot share strides with gaps, repeats or reversals";
    if ((lacks & NDPY_ACCEPTS_NEGATIVE_STRIDES) && ndp_has_negative_stride(array))
        return "%s cannot take a negative stride";
    if (NDP_UNLIKELY(target->placement) && !ndp_is_contiguous(array, 'C') &&
        !target->placement->shares_permuted())
        return "this version of %s misreads an array that is not in C order";
    if (NDP_UNLIKELY(target->row_major) && !ndp_is_contiguous(array, 'C'))
        return "%s can share only row-major data";
    if (target->alignment) {
        const bool on_host = ndp_device_has(array->tensor.device, NDP_HOST_READABLE);
        if (!ndp_is_aligned(array, on_host ? target->alignment : target->device_alignment))
            return "the data is not aligned as %s needs";
    }
    if ((lacks & NDPY_ACCEPTS_UNALIGNED) &&
        !ndp_is_aligned(array, ndp_dtype_alignment(array->tensor.dtype)))
        return "the data is not aligned to its item size";
    return NULL;
}

static bool is_in_default_order(const ndp_array *array, const ndpy_needs *needs) {
    return !needs->target->placement || needs->order || ndp_is_contiguous(array, 'C');
}

/* What an immutable target could share, but does only if it is told to. */
static const char *default_obstacle(const ndp_array *array, const ndpy_needs *needs) {
    if (needs->copy != NDPY_COPY_IF_NEEDED || !array->size) return NULL;
    if (!(array->flags & NDP_F_COPIED) && !ndpy_is_immutable(array))
        return "the memory may be written, and an array of %s must not change (copy=False shares "
               "it)";
    if (!is_in_default_order(array, needs))
        return "an array for %s is in C order by default (copy=False shares this one)";
    return NULL;
}

inline __attribute__((always_inline)) const char *ndpy_obstacle(const ndp_loan *loan,
                                                                const ndpy_needs *needs) {
    const ndp_array *array = &loan->array;
    if (needs->dtype.lanes && !ndp_dtype_equal(needs->dtype, array->tensor.dtype))
        return "the dtype differs";
    if (needs->has_device && !ndp_device_equal(needs->device, array->tensor.device))
        return "the device differs";
    if (needs->packed && (array->flags & NDP_F_PADDED)) return "the data is padded";
    if (NDP_UNLIKELY(array->flags & NDP_F_RAW))
        return array->flags & NDP_F_SWAPPED ? "the byte order is not this machine's"
                                            : "a byte stride is not a multiple of the item size";
    if (NDP_UNLIKELY(loan->owner_flags & NDPY_OWNER_TRANSIENT))
        return "the memory is reused after the call";
    if (needs->order && !ndp_is_contiguous(array, needs->order))
        return "the data is not contiguous in the order asked for";
    if (needs->alignment && !ndp_is_aligned(array, needs->alignment))
        return "the data is not aligned as asked for";
    const char *reason = array->size ? target_obstacle(array, needs->target) : NULL;
    if (reason) return reason;
    if (needs->copy != NDPY_COPY_ALWAYS)
        return needs->target->immutable ? default_obstacle(array, needs) : NULL;
    const bool own_copy = (array->flags & (NDP_F_COPIED | NDP_F_READONLY)) == NDP_F_COPIED &&
                          ndp_is_aligned(array, NDP_DEFAULT_ALIGNMENT);
    return own_copy && is_in_default_order(array, needs) ? NULL : "copy=True";
}

/* Whether memory that is not the CPU's must pass for it, as pinned and managed memory can. */
static bool must_pass_for_cpu(DLDevice device, const ndpy_needs *needs) {
    const bool readable = ndp_device_has(device, NDP_HOST_READABLE);
    if (needs->has_device) return readable && ndp_device_equal(needs->device, NDP_CPU);
    return !(needs->target->accepts & (readable ? NDPY_ACCEPTS_PINNED : NDPY_ACCEPTS_DEVICES));
}

/* A target that takes no sub-byte form reads the values on the host; see copy_is_padded. */
NDP_COLD static int check_sub_byte(const ndp_array *array, const ndpy_needs *needs,
                                   DLDataType dtype) {
    const DLDevice device = needs->has_device ? needs->device : array->tensor.device;
    if ((needs->target->accepts & (NDPY_ACCEPTS_PACKED | NDPY_ACCEPTS_PADDED)) ||
        ndp_device_has(device, NDP_HOST_READABLE))
        return 0;
    PyErr_Format(
        PyExc_BufferError,
        "%s cannot import %s on %s; copy it to the host with asarray(x, device='cpu') first",
        needs->target->title, ndp_dtype_text(dtype).text, ndp_device_text(device).text);
    return -1;
}

/* Refuses what no copy would mend, and makes the changes that need none. */
static inline int prepare(ndp_array *array, const ndpy_needs *needs) {
    const ndpy_framework *target = needs->target;
    ndp_error error;
    if (NDP_UNLIKELY(array->flags & NDP_F_PLACEHOLDER) && target->write &&
        ndp_check_has_storage(array, "x", &error))
        return ndpy_raise(&error);
    const DLDataType dtype = needs->dtype.lanes ? needs->dtype : array->tensor.dtype;
    if (target->check_dtype && target->check_dtype(target, dtype) < 0) return -1;
    if (NDP_UNLIKELY(dtype.bits < 8) && check_sub_byte(array, needs, dtype) < 0) return -1;
    ndpy_assume_writable(array, needs);
    if (NDP_UNLIKELY(array->tensor.device.device_type != kDLCPU) &&
        must_pass_for_cpu(array->tensor.device, needs)) {
        if (ndpy_host_access(array, "x") < 0) return -1;
        array->tensor.device = NDP_CPU;
    }
    return 0;
}

/* ---- The ways to copy. Each ends the loan, and starts it again on the copy. ---- */

int ndpy_check_implicit_cast(DLDataType from, DLDataType to) {
    const ndp_kind source = ndp_dtype_kind(from), target = ndp_dtype_kind(to);
    const bool integers = target == NDP_KIND_UINT && source == NDP_KIND_INT;
    if (target >= source || integers) return 0;
    PyErr_Format(PyExc_TypeError,
                 "dtype=%s would lose what kind of number a %s is; astype() casts regardless",
                 ndp_dtype_text(to).text, ndp_dtype_text(from).text);
    return -1;
}

/* Where the target takes both, a copy is padded only if its source is. Where it takes neither, it
   is reached through ml_dtypes, which pads. */
static bool copy_is_padded(const ndp_array *source, const ndpy_needs *needs, DLDataType dtype) {
    const uint32_t accepts = needs->target->accepts;
    if (!(accepts & NDPY_ACCEPTS_PACKED)) return true;
    return (accepts & NDPY_ACCEPTS_PADDED) && !needs->packed && (source->flags & NDP_F_PADDED) &&
           ndp_dtype_equal(dtype, source->tensor.dtype);
}

static int copy_with_engine(ndp_loan *loan, const ndpy_needs *needs) {
    const ndp_array *source = &loan->array;
    uint8_t dim_order[NDP_MAX_DIMS];
    ndp_spec spec = {.dtype = needs->dtype.lanes ? needs->dtype : source->tensor.dtype,
                     .device = needs->has_device ? needs->device : ndpy_copy_device(source),
                     .dim_order = dim_order,
                     .alignment = needs->alignment};
    if (spec.alignment < needs->target->alignment) spec.alignment = needs->target->alignment;
    ndp_error error;
    if (ndp_is_cuda(spec.device) && ndp_cuda_is_absent() && ndp_cuda_load(&error)) {
        /* The array API has an exchange fail with BufferError, whatever the obstacle. */
        PyErr_Format(PyExc_BufferError, "cannot copy to %s: %s", ndp_device_text(spec.device).text,
                     error.message);
        return -1;
    }
    spec.flags = copy_is_padded(source, needs, spec.dtype) ? NDP_F_PADDED : 0;
    const bool c_order = needs->target->row_major || (!needs->order && needs->target->placement);
    ndpy_copy_order(source, c_order ? 'C' : needs->order, dim_order);
    ndp_array *copy;
    const bool casts = !ndp_dtype_equal(spec.dtype, source->tensor.dtype);
    if (ndpy_duplicate(source, &spec, casts ? ndpy_cast_options(needs) : 0, &copy) < 0) return -1;
    ndpy_capsule_commit(loan);
    ndpy_loan_end(loan);
    ndp_loan_borrow(loan, copy);
    ndp_loan_pin(loan);
    ndp_release(copy);
    return 0;
}

static int copy_by_resolving(ndp_loan *loan, const ndpy_needs *needs, const ndpy_source *source,
                             const ndpy_framework *framework) {
    ndpy_needs asked = *needs;
    if (needs->saturate && framework->write) asked.dtype.lanes = 0; /* only the engine clips */
    PyObject *resolved = framework->resolve(source->object, &asked);
    const ndpy_reader *reader = resolved ? ndpy_reader_of(Py_TYPE(resolved)) : NULL;
    const int outcome =
        reader ? ndpy_read(resolved, reader, source->mode, source->stream, loan) : NDPY_FAILED;
    if (outcome > NDPY_READ) ndpy_refuse(outcome, resolved, source->name, source->mode);
    if (outcome == NDPY_READ && !loan->owner.release && loan->array.storage) ndp_loan_pin(loan);
    Py_XDECREF(resolved);
    return outcome == NDPY_READ ? 0 : -1;
}

/* From a device that we have no driver for, only a library can transfer or take a snapshot: the
   producer, or for an NDArray one that works on that device. */
static bool only_library_can_move(const ndp_loan *loan, const ndpy_needs *needs) {
    const DLDevice device = loan->array.tensor.device;
    const bool moves = needs->has_device && !ndp_device_equal(device, needs->device);
    return (moves || needs->target->immutable) && !ndp_is_cuda(device) &&
           !ndp_device_has(device, NDP_HOST_READABLE) && !(loan->array.flags & NDP_F_PLACEHOLDER);
}

static PyObject *as_library_array(ndp_loan *loan) {
    const DLDevice device = loan->array.tensor.device;
    for (const ndpy_framework *each = ndpy_frameworks; each; each = each->next) {
        if (!each->device_type || each->device_type != device.device_type) continue;
        if (each->check_dtype(each, loan->array.tensor.dtype) < 0) return NULL;
        ndpy_capsule_commit(loan);
        return ndpy_write(loan, each);
    }
    return PyErr_Format(PyExc_BufferError,
                        "x is on %s, where ndport cannot copy; convert() it to the library that "
                        "made it, with copy=False, and copy or move it there",
                        ndp_device_text(device).text);
}

static int copy_by_library(ndp_loan *loan, const ndpy_needs *needs, PyObject *x) {
    const DLDevice from = loan->array.tensor.device;
    const bool is_producer =
        x && !Py_IS_TYPE(x, ndpy_array_type) && PyObject_HasAttrString(x, "__dlpack__");
    PyObject *producer = is_producer ? Py_NewRef(x) : as_library_array(loan);
    if (!producer) return -1;
    ndpy_loan_end(loan);
    ndp_loan_init(loan);
    const int status =
        ndpy_read_on_device(producer, from, needs->has_device ? needs->device : from, loan);
    Py_DECREF(producer);
    if (needs->target->immutable) loan->array.flags |= NDP_F_COPIED;
    return status < 0 ? -1 : 0;
}

/* ---- The decision ---- */

int ndpy_refuse_copy(const char *reason) {
    PyErr_Format(ndpy_copy_required_error,
                 "copy=False, but a copy is needed: %s; copy=None allows it", reason);
    return -1;
}

/* ndpy_satisfy for 64-bit integers, which the target may hold only in 32 bits. */
NDP_COLD static int satisfy_narrowing(ndp_loan *loan, const ndpy_needs *needs,
                                      const ndpy_source *source) {
    const int narrows = needs->target->placement->narrows_integers();
    if (narrows < 0) return -1;
    ndpy_needs typed = *needs;
    typed.dtype = loan->array.tensor.dtype;
    if (narrows) typed.dtype.bits = 32;
    if (ndpy_satisfy(loan, &typed, source) == 0) return 0;
    if (!narrows || !PyErr_ExceptionMatches(PyExc_OverflowError)) return -1;
    PyObject *misfit = ndpy_take_exception();
    PyErr_Format(PyExc_OverflowError, "%s has x64 off, and %S", needs->target->title, misfit);
    Py_DECREF(misfit);
    return -1;
}

/* The rest of ndpy_satisfy. `lazy` is the framework of an unresolved source, or NULL. */
static __attribute__((noinline)) int copy_or_refuse(ndp_loan *loan, const ndpy_needs *needs,
                                                    const ndpy_source *source,
                                                    const ndpy_framework *lazy, const char *why) {
    const DLDataType *dtype = &loan->array.tensor.dtype;
    if (!lazy && needs->dtype.lanes && ndpy_check_implicit_cast(*dtype, needs->dtype) < 0)
        return -1;
    if (needs->copy == NDPY_COPY_NEVER) return ndpy_refuse_copy(why);

    bool done = false;
    if (lazy || only_library_can_move(loan, needs)) {
        if ((lazy ? copy_by_resolving(loan, needs, source, lazy)
                  : copy_by_library(loan, needs, source ? source->object : NULL)) < 0)
            return -1;
        if (ndpy_may_narrow(&loan->array, needs)) {
            loan->array.flags |= NDP_F_COPIED;
            if (satisfy_narrowing(loan, needs, NULL) < 0) return -1;
        }
        if (prepare(&loan->array, needs) < 0 ||
            (needs->dtype.lanes && ndpy_check_implicit_cast(*dtype, needs->dtype) < 0))
            return -1;
        /* What the source resolved to is kept only if it is as good as a copy of ours. */
        ndpy_needs as_a_copy = *needs;
        if (lazy) as_a_copy.copy = NDPY_COPY_ALWAYS, loan->array.flags |= NDP_F_COPIED;
        done = !ndpy_obstacle(loan, &as_a_copy);
    }
    if (!done && copy_with_engine(loan, needs) < 0) return -1;
    loan->array.flags |= NDP_F_COPIED;
    ndpy_report_copy(&loan->array, why);
    return 0;
}

NDP_COLD static int resolve_or_refuse(ndp_loan *loan, const ndpy_needs *needs,
                                      const ndpy_source *source) {
    const ndpy_reader *reader = ndpy_reader_of(Py_TYPE(source->object));
    PyObject *words = reader ? reader->framework->why_unresolved(source->object) : NULL;
    const char *why, *way_out;
    const int status = words && PyArg_Parse(words, "(ss)", &why, &way_out)
                           ? copy_or_refuse(loan, needs, source, reader->framework, why)
                           : -1;
    Py_XDECREF(words);
    return status;
}

int ndpy_satisfy(ndp_loan *loan, const ndpy_needs *needs, const ndpy_source *source) {
    if (source && NDP_UNLIKELY(source->unresolved)) return resolve_or_refuse(loan, needs, source);
    if (ndpy_may_narrow(&loan->array, needs) && source)
        return satisfy_narrowing(loan, needs, source);
    if (prepare(&loan->array, needs) < 0) return -1;
    if (NDP_UNLIKELY(loan->array.flags & NDP_F_COPIED) && needs->copy == NDPY_COPY_NEVER)
        return ndpy_refuse_copy("the producer can only export a copy");
    const char *why = ndpy_obstacle(loan, needs);
    if (NDP_UNLIKELY(why)) {
        /* Formatting is slow beside a small copy, so only a reason that is read gets it. */
        ndp_text reason;
        reason.text[0] = 0;
        if (needs->copy == NDPY_COPY_NEVER || ndpy_copy_observer)
            snprintf(reason.text, sizeof reason.text, why, needs->target->title);
        return copy_or_refuse(loan, needs, source, NULL, reason.text);
    }
    if (source && ndpy_note_sharing(loan, source, needs->target) < 0) return -1;
    ndpy_capsule_commit(loan);
    return 0;
}

/* ---- Writing ---- */

/* A stride that is never stepped along may be anything, but a negative one can abort the target. */
static void normalize_unused_strides(ndp_loan *loan) {
    const int32_t ndim = loan->array.tensor.ndim;
    if (loan->array.size == 0) ndp_dense_strides(ndim, loan->shape, NULL, loan->strides);
    for (int32_t axis = 0; axis < ndim; axis++)
        if (NDP_UNLIKELY(loan->strides[axis] < 0)) loan->strides[axis] = 1;
}

PyObject *ndpy_write(ndp_loan *loan, const ndpy_framework *target) {
    if (!target->write) return ndpy_wrap_loan(loan);
    if (NDP_UNLIKELY(loan->array.tensor.device.device_type != kDLCPU) &&
        ndpy_device_hand_over(loan, target) < 0)
        return NULL;
    if (!(target->accepts & NDPY_ACCEPTS_NEGATIVE_STRIDES)) normalize_unused_strides(loan);
    return target->write(target, loan);
}

PyObject *ndpy_deliver(ndp_array *array, const ndpy_framework *target) {
    if (!target->write) return ndpy_wrap(array);
    const ndpy_needs needs = {.target = target};
    ndp_loan loan;
    ndp_loan_borrow(&loan, array);
    if (target->immutable && ndp_array_is_private(array)) loan.array.flags |= NDP_F_COPIED;
    PyObject *result = ndpy_satisfy(&loan, &needs, NULL) < 0 ? NULL : ndpy_write(&loan, target);
    ndpy_loan_end(&loan);
    ndp_release(array);
    return result;
}
