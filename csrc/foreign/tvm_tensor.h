/* Tensors between ndport and tvm-ffi. Nothing here needs the GIL. */
#ifndef NDP_FOREIGN_TVM_TENSOR_H
#define NDP_FOREIGN_TVM_TENSOR_H

#include <stdlib.h>

#include "core/array.h"
#include "foreign/tvm_runtime.h"

/* An array as a tvm-ffi Tensor, which serves a TensorView parameter too. It is on the heap because
   the function may keep it, but it takes a hold on the memory only if that happens. */
typedef struct ndp_tvm_tensor {
    ndp_tvm_object header;
    DLTensor tensor;
    ndp_array *lent;             /* during the call */
    ndp_array *held, *copy;      /* after it */
    struct ndp_tvm_tensor *next; /* lent to the same call */
    uint16_t readonly;           /* NDP_F_READONLY or 0 */
    bool unowned;
    int64_t dims[];
} ndp_tvm_tensor;

void ndp_tvm_tensor_delete(void *self, int flags);

/* Lends `array` as memory on `device`, and adds it to `*lent`. NULL if there is no memory. */
static inline ndp_tvm_tensor *ndp_tvm_lend(ndp_array *array, DLDevice device,
                                           ndp_tvm_tensor **lent) {
    const int32_t ndim = array->tensor.ndim;
    ndp_tvm_tensor *self = malloc(sizeof *self + 2 * (size_t)ndim * sizeof(int64_t));
    if (NDP_UNLIKELY(!self)) return NULL;
    self->header =
        (ndp_tvm_object){NDP_TVM_ONE_REFERENCE, NDP_TVM_Tensor, 0, ndp_tvm_tensor_delete};
    ndp_copy_tensor(&self->tensor, self->dims, self->dims + ndim, &array->tensor);
    self->tensor.device = device;
    self->lent = array;
    self->readonly = array->flags & NDP_F_READONLY;
    self->unowned = !array->storage && !((ndp_loan *)array)->owner.release;
    self->held = self->copy = NULL;
    self->next = *lent;
    return *lent = self;
}

/* Ends the loans of a call. A tensor that the function kept goes on holding its memory. Returns
   false if there was no memory for that, in which case the kept tensor is left empty. */
bool ndp_tvm_end_loans(const ndp_tvm_runtime *tvm, ndp_tvm_tensor *lent);

/* A new array for a Tensor that a function returned, which stays the caller's. `lent` is what that
   call was given. A `brief` array is released by a thread that may wait for the GIL, so its memory
   goes at once instead of queueing for the interpreter. Fails with NDP_BUFFER_ERROR if the tensor
   is malformed. */
ndp_status ndp_tvm_import(const ndp_tvm_runtime *tvm, ndp_tvm_object *object,
                          const ndp_tvm_tensor *lent, bool brief, ndp_array **out,
                          ndp_error *error);

/* tvm-ffi's allocator hook. It allocates where this thread's results are allocated. */
int ndp_tvm_allocate(DLTensor *prototype, DLManagedTensorVersioned **out, void *error_context,
                     void (*set_error)(void *context, const char *kind, const char *message));

#endif
