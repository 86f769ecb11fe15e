/* Calls a C function whose signature is known only at run time, on x86-64 and AArch64.

   Both give integers and floats a row of registers each, in order, and put the rest on the stack.
   So one prototype that fills every register and then the stack stands for any function of scalars.
   libffi would do the same, but ctypes does not always expose its copy, its structs differ by
   version, and its calls cost as much as all of the rest of ours. */
#ifndef NDP_FOREIGN_MACHINE_CALL_H
#define NDP_FOREIGN_MACHINE_CALL_H

#include "foreign/sources.h"

#if defined(__x86_64__) && defined(__LP64__)
enum { NDP_CAN_CALL_C = 1, NDP_INTEGER_REGISTERS = 6 };
#elif defined(__AARCH64EL__) && defined(__LP64__)
enum { NDP_CAN_CALL_C = 1, NDP_INTEGER_REGISTERS = 8 };
#else
enum { NDP_CAN_CALL_C = 0, NDP_INTEGER_REGISTERS = 8 };
#endif
enum { NDP_FLOAT_REGISTERS = 8 };

typedef struct ndp_machine_frame {
    uint64_t integers[NDP_INTEGER_REGISTERS];
    double floats[NDP_FLOAT_REGISTERS];
    uint64_t stack[NDP_MAX_PARAMETERS];
} ndp_machine_frame;

/* How much of a frame the parameters so far take. Starts as zeros. */
typedef struct ndp_machine_layout {
    int32_t integers, floats, stack_bytes;
} ndp_machine_layout;

/* Adds a parameter of `size` bytes, and returns its offset in a frame. */
int32_t ndp_machine_place(ndp_machine_layout *layout, bool is_float, int32_t size);

/* Stores a parameter: an integer extended to 64 bits, or the bits of a float or a double.
   Parameters must be stored in order, as each may spill into the place of the next. */
static inline void ndp_machine_store(ndp_machine_frame *frame, int32_t offset, uint64_t bits) {
    memcpy((char *)frame + offset, &bits, sizeof bits);
}

/* Returns the register that holds the result, of which only the result's own bytes are defined. */
uint64_t ndp_machine_call(void (*function)(void), const ndp_machine_layout *layout,
                          const ndp_machine_frame *frame, bool returns_float);

#endif
