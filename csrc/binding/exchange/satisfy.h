/* From a source to the array that the caller asked for: shared where that is safe, else copied.
   Everything here needs the GIL. */
#ifndef NDP_BINDING_EXCHANGE_SATISFY_H
#define NDP_BINDING_EXCHANGE_SATISFY_H

#include "binding/exchange/read.h"
#include "copy/copy.h"

/* An object that an exchange reads. */
typedef struct ndpy_source {
    PyObject *object; /* must outlast the loan */
    const char *name; /* in messages */
    unsigned mode;
    PyObject *stream;
    bool unresolved; /* set by the read: the loan is empty until ndpy_satisfy fills it */
    const ndpy_framework *framework; /* likewise */
} ndpy_source;

/* Starts `loan` and reads the source with `reader`, or raises; the loan then holds nothing. */
static inline int ndpy_read_source(ndpy_source *source, const ndpy_reader *reader, ndp_loan *loan) {
    const ndpy_outcome outcome =
        ndpy_read(source->object, reader, source->mode, source->stream, loan);
    source->framework = reader->framework;
    source->unresolved = outcome == NDPY_UNRESOLVED;
    if (NDP_LIKELY(outcome == NDPY_READ) || source->unresolved) return 0;
    if (outcome == NDPY_FAILED) return -1;
    return ndpy_refuse(outcome, source->object, source->name, source->mode);
}

/* For a loan that is handed on uncopied: tells a framework on either side that wants to know. */
static inline int ndpy_note_sharing(const ndp_loan *loan, const ndpy_source *source,
                                    const ndpy_framework *target) {
    int (*tell)(void) = atomic_load_explicit(&source->framework->on_sharing, memory_order_relaxed);
    if (!tell) tell = atomic_load_explicit(&target->on_sharing, memory_order_relaxed);
    if (NDP_LIKELY(!tell) || !(source->mode & NDPY_SHARING)) return 0;
    return loan->array.flags & (NDP_F_READONLY | NDP_F_COPIED) ? 0 : tell();
}

/* If not NULL, this hears of each copy that an exchange has made, with the GIL held. It must leave
   no exception set. */
extern void (*_Atomic ndpy_copy_observer)(const ndp_array *copy, const char *reason);

static inline void ndpy_report_copy(const ndp_array *copy, const char *reason) {
    void (*observer)(const ndp_array *, const char *) = ndpy_copy_observer;
    if (observer) observer(copy, reason);
}

/* Takes the caller's word, if it was given, that read-only memory may be written. */
static inline void ndpy_assume_writable(ndp_array *array, const ndpy_needs *needs) {
    if (NDP_LIKELY(!needs->assume_writable)) return;
    array->flags &= (uint16_t)~(NDP_F_READONLY | NDP_F_LEGACY_OK);
    if (!needs->target->immutable) array->flags &= (uint16_t)~NDP_F_IMMUTABLE;
}

/* Why the loan cannot be shared as it is, or NULL. A %s in it stands for the target's title. */
const char *ndpy_obstacle(const ndp_loan *loan, const ndpy_needs *needs);

/* Whether these are 64-bit integers that ndpy_satisfy may cast to 32 bits, obstacle or not. */
static inline bool ndpy_may_narrow(const ndp_array *array, const ndpy_needs *needs) {
    return NDP_UNLIKELY(needs->target->placement) && array->tensor.dtype.bits == 64 &&
           array->tensor.dtype.code <= kDLUInt && !needs->dtype.lanes;
}

/* The rule of a dtype= argument. Fails with TypeError. */
int ndpy_check_implicit_cast(DLDataType from, DLDataType to);

/* The engine's options for a cast to the dtype that is needed. */
static inline uint32_t ndpy_cast_options(const ndpy_needs *needs) {
    return NDP_COPY_CHECK_RANGE | (needs->saturate ? NDP_COPY_SATURATE : 0);
}

/* Raises CopyRequiredError. */
int ndpy_refuse_copy(const char *reason);

/* The one function that decides whether to copy. It makes the loan meet the needs, replacing it
   with a copy if it must, and commits a capsule. `source` is what the loan was read from, or NULL.
   The caller still ends the loan. */
int ndpy_satisfy(ndp_loan *loan, const ndpy_needs *needs, const ndpy_source *source);

/* The target's array on a loan that meets its needs. The caller still ends the loan. */
PyObject *ndpy_write(ndp_loan *loan, const ndpy_framework *target);

/* Both steps for a heap array, which is stolen even on failure: how results go back. Memory
   that only this reference reaches is given to an immutable target as it is. */
PyObject *ndpy_deliver(ndp_array *array, const ndpy_framework *target);

/* In exchange.pxi. Has the __dlpack__ of `x` copy it to `device`, into a started loan. */
int ndpy_read_on_device(PyObject *x, DLDevice from, DLDevice device, ndp_loan *loan);

#endif
