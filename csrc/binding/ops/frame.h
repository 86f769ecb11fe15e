/* Python objects as boxed values, and back. Everything here needs the GIL. */
#ifndef NDP_BINDING_OPS_FRAME_H
#define NDP_BINDING_OPS_FRAME_H

#include "binding/reader.h"
#include "dispatch/registry.h"
#include "dispatch/values.h"

/* One tensor. */
typedef struct ndpy_slot {
    struct ndpy_slot *next;
    PyObject *object;
    ndpy_kind kind;
    bool written;
    ndp_loan loan;
} ndpy_slot;

/* What keeps the values of one call valid. It uses the caller's scratch memory, and the heap only
   for lists that outgrow that. */
typedef struct ndpy_frame {
    const ndp_op *op;
    char *free, *end;
    ndpy_slot *slots, **last; /* in the order read */
    struct ndpy_kept *kept;
    bool for_results; /* of a Python kernel, which may be copied if that resolves them */
    bool has_torch, has_written, requires_grad;
} ndpy_frame;

static inline void ndpy_frame_init(ndpy_frame *frame, const ndp_op *op, void *scratch,
                                   size_t size) {
    *frame = (ndpy_frame){
        .op = op, .free = scratch, .end = (char *)scratch + size, .last = &frame->slots};
}

void ndpy_frame_release_kept(ndpy_frame *frame);

/* An exception in flight survives it. */
static inline void ndpy_frame_end(ndpy_frame *frame) {
    for (ndpy_slot *slot = frame->slots; slot; slot = slot->next) ndpy_loan_end(&slot->loan);
    if (NDP_UNLIKELY(frame->kept)) ndpy_frame_release_kept(frame);
}

/* Besides 0 and -1: the value is a tracer. No exception is set. */
enum { NDPY_BOX_TRACED = 1 };

/* Boxes `x`, which must outlast the frame, as a value of `type`. */
int ndpy_box(ndpy_frame *frame, const ndp_type *type, bool written, const ndp_place *place,
             PyObject *x, ndp_value *out);

/* The rest of ndpy_box_tensor, for anything but a plain read. */
int ndpy_box_unusual(ndpy_frame *frame, ndpy_slot *slot, int outcome, const ndp_place *place);

/* ndpy_read, with the two cheapest readers reached directly. On failure the loan may still hold
   something.  */
static inline __attribute__((always_inline)) ndpy_outcome ndpy_read_argument(PyObject *x,
                                                                             ndpy_kind kind,
                                                                             ndp_loan *loan) {
    if (kind.route == NDPY_ROUTE_NUMPY) {
        ndp_loan_init(loan);
        return ndpy_read_numpy(x, loan);
    }
    if (kind.route != NDPY_ROUTE_NDPORT ||
        ((ndpy_object *)x)->array->tensor.device.device_type != kDLCPU)
        return ndpy_read(x, kind, NDPY_INTERFACES, NULL, loan);
    ndpy_snapshot(x, loan);
    return NDPY_READ;
}

/* Reads `x` into `slot`, which the frame then ends. */
static inline __attribute__((always_inline)) int ndpy_box_tensor(ndpy_frame *frame, ndpy_slot *slot,
                                                                 bool written, const char *name,
                                                                 const ndp_place *place,
                                                                 PyObject *x, ndp_value *out) {
    if (NDP_UNLIKELY(ndpy_kind_of(Py_TYPE(x), &slot->kind) < 0)) return -1;
    const ndpy_outcome outcome = ndpy_read_argument(x, slot->kind, &slot->loan);
    slot->next = NULL;
    slot->object = x;
    slot->written = written;
    *frame->last = slot;
    frame->last = &slot->next;
    frame->has_torch |= slot->kind.family == NDPY_FAMILY_TORCH;
    frame->has_written |= written;
    *out = ndp_value_tensor(&slot->loan.array);
    if (NDP_LIKELY(outcome == NDPY_READ && !(slot->loan.array.flags & (NDP_F_RAW | NDP_F_COPIED))))
        return 0;
    return ndpy_box_unusual(frame, slot, outcome, place ? place : &(ndp_place){.name = name});
}

/* The object for a borrowed value. A tensor becomes a new NDArray without the keys in `dropped`. */
PyObject *ndpy_unbox(const ndp_value *value, ndp_keyset dropped);

/* The object for a result, whose tensors become `target`'s. What it has not taken from `value` is
   still the caller's to drop. */
PyObject *ndpy_unbox_result(ndp_value *value, ndpy_kind target);

/* Written in Cython. */
int ndpy_op_read_dtype(PyObject *x, DLDataType *out);
int ndpy_op_read_device(PyObject *x, DLDevice *out);
PyObject *ndpy_op_dtype_object(DLDataType dtype);
PyObject *ndpy_op_device_object(DLDevice device);
PyObject *ndpy_op_resolve_array(PyObject *x);

#endif
