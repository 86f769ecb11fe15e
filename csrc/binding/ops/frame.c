#include "binding/ops/frame.h"

#include "binding/exchange/satisfy.h"
#include "dispatch/call.h"
#include "dispatch/refusal.h"

/* An object that the frame holds, or a heap block of its own, which this then starts. */
typedef struct ndpy_kept {
    struct ndpy_kept *next;
    PyObject *object;
} ndpy_kept;

void *ndpy_frame_reserve(ndpy_frame *frame, size_t size) {
    enum { BLOCK = 16384 };
    if (size > (size_t)(frame->end - frame->free)) {
        const size_t room = size > BLOCK ? size : BLOCK;
        ndpy_kept *block = PyMem_Malloc(sizeof *block + room);
        if (!block) return PyErr_NoMemory();
        *block = (ndpy_kept){frame->kept, NULL};
        frame->kept = block;
        frame->free = (char *)(block + 1);
        frame->end = frame->free + room;
    }
    frame->free += size;
    return frame->free - size;
}

int ndpy_frame_keep(ndpy_frame *frame, PyObject *object) {
    ndpy_kept *kept = object ? ndpy_frame_reserve(frame, sizeof *kept) : NULL;
    if (!kept) {
        Py_XDECREF(object);
        return -1;
    }
    *kept = (ndpy_kept){frame->kept, object};
    frame->kept = kept;
    return 0;
}

/* Newest first, so a block goes after everything that lies in it. */
void ndpy_frame_release_kept(ndpy_frame *frame) {
    for (ndpy_kept *kept = frame->kept, *next; kept; kept = next) {
        next = kept->next;
        if (kept->object)
            Py_DECREF(kept->object);
        else
            PyMem_Free(kept);
    }
}

/* ---- Refusals ---- */

NDP_COLD static int refuse(const ndpy_frame *frame, PyObject *exception, const ndp_place *place,
                           const char *reason) {
    PyErr_Format(exception, "%s: %s %s", frame->op->schema->signature.name,
                 ndp_place_text(place).text, reason);
    return -1;
}

NDP_COLD static int wrong_type(const ndpy_frame *frame, const ndp_place *place, PyObject *x,
                               const char *expected) {
    PyErr_Format(PyExc_TypeError, "%s: %s is %s%s, expected %s", frame->op->schema->signature.name,
                 ndp_place_text(place).text, x == Py_None ? "None" : "of type ",
                 x == Py_None ? "" : Py_TYPE(x)->tp_name, expected);
    return -1;
}

/* Other types than these may not be built from one message, and are left alone. */
int ndpy_locate_error(const ndpy_frame *frame, const ndp_place *place) {
    PyObject *const raised = PyErr_Occurred();
    if (raised != PyExc_BufferError && raised != PyExc_TypeError && raised != PyExc_ValueError &&
        raised != PyExc_OverflowError && raised != ndpy_copy_required_error)
        return -1;
    PyObject *value = ndpy_take_exception();
    PyObject *args =
        Py_BuildValue("(N)", PyUnicode_FromFormat("%s: %s%s%S", frame->op->schema->signature.name,
                                                  place ? ndp_place_text(place).text : "",
                                                  place ? ": " : "", value));
    if (args) PyObject_SetAttrString(value, "args", args);
    Py_XDECREF(args);
    ndpy_raise_again(value);
    return -1;
}

static void set_field(PyObject *exception, const char *name, PyObject *value) {
    if (!value || PyObject_SetAttrString(exception, name, value) < 0) PyErr_Clear();
    Py_XDECREF(value);
}

/* Gives the exception in flight the refusal's fields as attributes. */
NDP_COLD static int add_fields(const ndp_op *op, const ndp_refusal *refusal) {
    PyObject *exception = ndpy_take_exception();
    set_field(exception, "operator", PyUnicode_FromString(op->schema->signature.name));
    set_field(exception, "argument", PyUnicode_FromString(refusal->argument.text));
    set_field(exception, "cause", PyUnicode_FromString(refusal->cause));
    set_field(exception, "advice", PyUnicode_FromString(refusal->advice.text));
    set_field(exception, "alignment", PyLong_FromSize_t(refusal->alignment));
    ndpy_raise_again(exception);
    return -1;
}

int ndpy_raise_refusal(const ndp_op *op, const ndp_error *error) {
    const ndp_refusal *refusal = ndp_refusal_of(op, error);
    ndpy_raise(error);
    return refusal ? add_fields(op, refusal) : -1;
}

NDP_COLD static int refuse_lazy(const ndpy_frame *frame, const ndpy_slot *slot,
                                const ndp_place *place) {
    PyObject *words = slot->framework->why_unresolved(slot->object);
    const char *why, *way_out;
    if (words && PyArg_Parse(words, "(ss)", &why, &way_out)) {
        ndp_error error;
        ndp_text advice;
        snprintf(advice.text, sizeof advice.text, "pass %s", way_out);
        ndp_error_format(&error, NDP_BUFFER_ERROR, "%s cannot be used in place: %s",
                         ndp_place_text(place).text, why);
        ndp_refuse_argument(&error, "lazy", place, 0, advice.text);
        ndp_prefix_error(frame->op, NDP_BUFFER_ERROR, &error);
        ndpy_raise_refusal(frame->op, &error);
    }
    Py_XDECREF(words);
    return -1;
}

/* ---- Boxing ---- */

int ndpy_box_unusual(ndpy_frame *frame, ndpy_slot *slot, int outcome, const ndp_place *place) {
    ndp_loan *loan = &slot->loan;
    if (outcome == NDPY_REQUIRES_GRAD && !frame->for_results) {
        const ndpy_reader *reader = ndpy_reader_of(Py_TYPE(slot->object));
        if (!reader) return -1;
        outcome = ndpy_read(slot->object, reader, NDPY_INTERFACES | NDPY_ALLOW_GRAD, NULL, loan);
        loan->array.keys |= NDP_KEY_BIT(NDP_KEY_AUTOGRAD);
        frame->differentiating = slot->framework;
    }
    const bool raw = outcome == NDPY_READ && (loan->array.flags & NDP_F_RAW);
    /* A ufunc takes the other byte order, and the fields of packed records. */
    if (frame->for_results ? raw || outcome == NDPY_UNRESOLVED
                           : raw && frame->op->schema->adapts && !slot->written) {
        const ndpy_needs needs = {.target = &ndpy_own_framework};
        const ndpy_source source = {slot->object, "x",  NDPY_INTERFACES,
                                    NULL,         !raw, slot->framework};
        return ndpy_satisfy(loan, &needs, &source) < 0 ? ndpy_locate_error(frame, place) : 0;
    }
    if (raw)
        return refuse(frame, ndpy_copy_required_error, place,
                      loan->array.flags & NDP_F_SWAPPED
                          ? "is not in this machine's byte order; pass nd.asarray(x), a copy"
                          : "has a byte stride that is no multiple of its item size; pass "
                            "nd.asarray(x), a copy");
    switch (outcome) {
    case NDPY_READ:
        /* The loan is the call's own, so this spares the dispatcher a view of it. */
        if (!ndp_has_c_strides(&loan->array) && !frame->for_results &&
            ndp_is_dense_in(&loan->array, NULL))
            ndp_set_c_strides(&loan->array);
        if (!slot->written || !(loan->array.flags & NDP_F_COPIED)) return 0;
        return refuse(frame, ndpy_copy_required_error, place,
                      "can only be exported as a copy, so writing to it would be lost");
    case NDPY_NOT_ARRAY: return wrong_type(frame, place, slot->object, "Tensor");
    case NDPY_FAILED: return ndpy_locate_error(frame, place);
    case NDPY_UNRESOLVED: return refuse_lazy(frame, slot, place);
    default:
        frame->tracing = slot->framework;
        if (outcome == NDPY_TRACED && !frame->for_results) return NDPY_BOX_TRACED;
        ndpy_refuse(outcome, slot->object, place->name ? place->name : "x", NDPY_INTERFACES);
        return ndpy_locate_error(frame, place->name ? NULL : place);
    }
}

static int box_number(ndpy_frame *frame, const ndp_type *type, const ndp_place *place, PyObject *x,
                      ndp_value *out) {
    if (!PyLong_CheckExact(x) && !(out->tag == NDP_FLOAT && PyFloat_CheckExact(x))) {
        const PyNumberMethods *number = Py_TYPE(x)->tp_as_number;
        const ndpy_reader *reader = ndpy_reader_of(Py_TYPE(x));
        if (!reader) return -1;
        /* A 0-d tensor would also convert, but would lose its gradient or its place in a trace. */
        if (!(reader->traits & NDPY_MAY_BE_NUMBER) || PyBool_Check(x) || !number ||
            !(number->nb_index || (out->tag == NDP_FLOAT && number->nb_float)))
            return wrong_type(frame, place, x, ndp_type_text(type).text);
    }
    if (out->tag == NDP_FLOAT) {
        out->as.real = PyFloat_AsDouble(x);
        return out->as.real == -1 && PyErr_Occurred() ? ndpy_locate_error(frame, place) : 0;
    }
    int overflow;
    out->as.integer = PyLong_AsLongLongAndOverflow(x, &overflow);
    if (overflow) return refuse(frame, PyExc_OverflowError, place, "does not fit in int64");
    return out->as.integer == -1 && PyErr_Occurred() ? ndpy_locate_error(frame, place) : 0;
}

static int box_scalar(ndpy_frame *frame, const ndp_type *type, const ndp_place *place, PyObject *x,
                      ndp_value *out) {
    const ndpy_reader *reader = ndpy_reader_of(Py_TYPE(x));
    if (!reader) return -1;
    if (PyBool_Check(x) || (reader->traits & NDPY_IS_BOOL)) {
        *out = ndp_value_bool(PyObject_IsTrue(x));
        return PyErr_Occurred() ? -1 : 0;
    }
    out->tag = PyIndex_Check(x) ? NDP_INT : NDP_FLOAT;
    return box_number(frame, type, place, x, out);
}

static int box_string(ndpy_frame *frame, const ndp_place *place, PyObject *x, ndp_value *out) {
    Py_ssize_t length;
    if (!(out->as.text = PyUnicode_AsUTF8AndSize(x, &length))) return -1;
    if (length > UINT32_MAX) return refuse(frame, PyExc_ValueError, place, "is over 4 GiB long");
    out->length = (uint32_t)length;
    return 0;
}

static int box_handle(ndpy_frame *frame, const ndp_type *type, const ndp_place *place, PyObject *x,
                      ndp_value *out) {
    ndp_error error;
    if (!(out->as.tensor = ndpy_handle_in(x))) {
        if (!frame->for_results) return wrong_type(frame, place, x, ndp_type_text(type).text);
        PyObject *made = ndpy_handle_of_object(x);
        if (ndpy_frame_keep(frame, made) < 0) return -1;
        out->as.tensor = ndpy_handle_in(made);
    }
    if (frame->for_results || NDP_LIKELY(ndp_check_value(type, out, place, &error) == NDP_OK))
        return 0;
    ndp_prefix_error(frame->op, error.status, &error);
    return ndpy_raise(&error);
}

static int box_list(ndpy_frame *frame, const ndp_type *type, bool written, const ndp_place *place,
                    PyObject *x, ndp_value *out) {
    const Py_ssize_t count = Py_SIZE(x);
    if (count > UINT32_MAX || (type->length && count != type->length)) {
        PyErr_Format(PyExc_ValueError, "%s: %s has %zd items, expected %s",
                     frame->op->schema->signature.name, ndp_place_text(place).text, count,
                     ndp_type_text(type).text);
        return -1;
    }
    ndp_value *items = ndpy_frame_reserve(frame, (size_t)count * sizeof *items);
    if (!items) return -1;
    *out = ndp_value_list(items, (uint32_t)count);
    /* Another thread may empty a list while the kernel runs, so what is borrowed from is held. */
    const bool borrows = type->item->tag != NDP_INT && type->item->tag != NDP_FLOAT;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = PySequence_GetItem(x, i);
        if (!item || (borrows && ndpy_frame_keep(frame, item) < 0)) return -1;
        const ndp_place inner = {.outer = place, .index = i};
        const int status = ndpy_box(frame, type->item, written, &inner, item, &items[i]);
        if (!borrows) Py_DECREF(item);
        if (status) return status;
    }
    return 0;
}

int ndpy_box(ndpy_frame *frame, const ndp_type *type, bool written, const ndp_place *place,
             PyObject *x, ndp_value *out) {
    *out = (ndp_value){.tag = x == Py_None ? NDP_NONE : type->tag};
    switch (out->tag) {
    case NDP_NONE:
        if (type->optional) return 0;
        break;
    case NDP_TENSOR: {
        ndpy_slot *slot = ndpy_frame_reserve(frame, sizeof *slot);
        if (!slot) return -1;
        const int outcome = ndpy_fill_slot(frame, slot, written, x, out);
        return outcome == NDPY_PLAIN ? 0 : ndpy_box_unusual(frame, slot, outcome, place);
    }
    case NDP_INT:
    case NDP_FLOAT: return box_number(frame, type, place, x, out);
    case NDP_SCALAR: return box_scalar(frame, type, place, x, out);
    case NDP_BOOL:
        if (!PyBool_Check(x)) {
            const ndpy_reader *reader = ndpy_reader_of(Py_TYPE(x));
            if (!reader) return -1;
            if (!(reader->traits & NDPY_IS_BOOL)) break;
        }
        out->as.integer = PyObject_IsTrue(x);
        return out->as.integer < 0 ? -1 : 0;
    case NDP_STR:
        if (!PyUnicode_Check(x)) break;
        return box_string(frame, place, x, out);
    case NDP_DTYPE:
        return ndpy_op_read_dtype(x, &out->as.dtype) < 0 ? ndpy_locate_error(frame, place) : 0;
    case NDP_DEVICE:
        return ndpy_op_read_device(x, &out->as.device) < 0 ? ndpy_locate_error(frame, place) : 0;
    case NDP_HANDLE: return box_handle(frame, type, place, x, out);
    case NDP_LIST:
        if (!PyList_Check(x) && !PyTuple_Check(x)) break;
        return box_list(frame, type, written, place, x, out);
    }
    return wrong_type(frame, place, x, ndp_type_text(type).text);
}

/* ---- Unboxing ---- */

NDP_COLD static PyObject *view_of_transient(const ndp_array *array) {
    const ndpy_needs needs = {.target = &ndpy_own_framework};
    ndp_loan loan;
    ndp_loan_borrow(&loan, array);
    loan.owner_flags = NDPY_OWNER_TRANSIENT;
    const int status = ndpy_satisfy(&loan, &needs, NULL);
    loan.array.flags |= array->flags & NDP_F_READONLY;
    PyObject *view = status < 0 ? NULL : ndpy_wrap_loan(&loan);
    ndpy_loan_end(&loan);
    return view;
}

/* Always a view of its own: the kernel may keep it, and must not resize the caller's array. */
static PyObject *view_of(ndp_array *array) {
    if ((array->flags & NDP_F_LOAN) && (((ndp_loan *)array)->owner_flags & NDPY_OWNER_TRANSIENT))
        return view_of_transient(array);
    ndp_array *held;
    ndp_error error;
    if (ndp_array_hold(array, &held, &error) != NDP_OK) {
        ndpy_raise(&error);
        return NULL;
    }
    return array->flags & NDP_F_LOAN ? ndpy_wrap_new(held) : ndpy_wrap(held);
}

PyObject *ndpy_unbox(const ndp_value *value) {
    switch (value->tag) {
    case NDP_TENSOR: return view_of(value->as.tensor);
    case NDP_INT: return PyLong_FromLongLong(value->as.integer);
    case NDP_FLOAT: return PyFloat_FromDouble(value->as.real);
    case NDP_BOOL: return PyBool_FromLong(value->as.integer != 0);
    case NDP_STR: return PyUnicode_DecodeUTF8(value->as.text, value->length, NULL);
    case NDP_DTYPE: return ndpy_op_dtype_object(value->as.dtype);
    case NDP_DEVICE: return ndpy_op_device_object(value->as.device);
    case NDP_HANDLE: return ndpy_handle_object(value->as.tensor);
    case NDP_LIST: break;
    default: Py_RETURN_NONE;
    }
    PyObject *list = PyList_New(value->length);
    for (uint32_t i = 0; list && i < value->length; i++) {
        PyObject *item = ndpy_unbox(&value->as.items[i]);
        if (item)
            PyList_SET_ITEM(list, i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

PyObject *ndpy_unbox_result(ndp_value *value, const ndpy_framework *target) {
    if (value->tag == NDP_TENSOR) {
        ndp_array *array = value->as.tensor;
        *value = ndp_value_none();
        return array->flags & NDP_F_PLACEHOLDER ? ndpy_wrap(array) : ndpy_deliver(array, target);
    }
    if (value->tag != NDP_LIST) return ndpy_unbox(value);
    PyObject *list = PyList_New(value->length);
    for (uint32_t i = 0; list && i < value->length; i++) {
        PyObject *item = ndpy_unbox_result((ndp_value *)&value->as.items[i], target);
        if (item)
            PyList_SET_ITEM(list, i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}
