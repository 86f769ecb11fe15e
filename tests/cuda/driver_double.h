/* A stand-in for libcuda.so.1 with two GPUs, and the controls that tests have over it.

   It is as unhelpful as the driver may be. Device memory faults when the host touches it, and
   queued work runs only once something that depends on it is waited for, so a missing ordering
   gives wrong values. It refuses what cuda.h says the driver refuses, and then spoils a capture as
   the driver does. Freeing waits for nothing, and aborts if queued work uses the memory.

   A stream is a small number: 3 to 49 are on GPU 0, and 50 to 99 on GPU 1. Those from 40 to 49 are
   blocking, as CuPy's are by default, and the rest non-blocking, as torch's are. */
#ifndef NDP_TESTS_DRIVER_DOUBLE_H
#define NDP_TESTS_DRIVER_DOUBLE_H

#include "cuda/driver.h"

#define DECLARE(name, suffix, parameters) cu_result name##suffix parameters;
NDP_CU_FUNCTIONS(DECLARE)
#undef DECLARE

/* This thread's calls since it last asked, one a line: "cuEventRecord 7". A default stream is shown
   with its GPU, as "legacy:0" or "thread:0". */
const char *double_take_log(void);

/* Fails this thread's n-th call from now to `name` (to anything if NULL) with `result`, and the
   `times` - 1 after it. Calls that undo another take effect all the same. */
void double_fail(const char *name, int n, int times, cu_result result);

/* Whether that call has been reached. Calls succeed again afterwards. */
bool double_failed(void);

/* Queues a kernel of the test's own that sets 32-bit words. It is forgotten if the memory is freed,
   as ndport cannot know of it. */
cu_result double_write(cu_address to, uint32_t value, size_t count, cu_stream stream);

/* Whether a GPU's primary context has been made. */
bool double_has_context(int gpu);

/* Runs all queued work. */
void double_finish(void);

/* The blocks, events and user objects that exist. */
int double_live(void);

/* Whether this thread's context stack is `depth` deep and its capture mode the default. */
bool double_thread_is(int depth);

/* The bytes that may be allocated at once. */
void double_set_capacity(size_t bytes);

/* Graphs, captured in the global mode. Ending gives the driver's result. */
cu_graph double_begin_capture(cu_stream stream);
cu_result double_end_capture(cu_stream stream);
void double_replay(cu_graph graph);
void double_destroy_graph(cu_graph graph);

#endif
