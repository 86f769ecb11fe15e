/* Dense copies to, from and on CUDA devices. They may block, so release the GIL first.

   Each runs on ndp_transfer_stream, as a launch. One that touches memory that the host can read,
   managed included, has finished when it returns, so no view of that memory can see it half done;
   unless the stream is being captured, which takes pinned or managed memory. The caller has checked
   that the destination may be written. */
#ifndef NDP_CUDA_TRANSFER_H
#define NDP_CUDA_TRANSFER_H

#include "cuda/stream.h"

/* The thread's chosen stream for the array's device, or else the one on which it is ready. */
void *ndp_transfer_stream(const ndp_array *array);

/* Copies the bytes of one dense array to another of the same size; they may overlap. At least one
   is on CUDA, and the other on CUDA or the host. Either may be a loan. */
ndp_status ndp_cuda_transfer(ndp_array *destination, ndp_array *source, ndp_error *error);

/* The shortest period of the bytes of `element`, if the driver can repeat it at `address`; else 0.
 */
size_t ndp_cuda_fill_width(const void *address, const void *element, size_t size);

/* Repeats `width` bytes of `element` over a dense array on CUDA. */
ndp_status ndp_cuda_fill(ndp_array *destination, const void *element, size_t width,
                         ndp_error *error);

#endif
