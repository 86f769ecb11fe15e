/* What a call must learn from torch, and tell it, besides reading its tensors: whether it is
   recording, and that a tensor was written. Everything here needs the GIL. */
#ifndef NDP_BINDING_FRAMEWORKS_TORCH_MODES_H
#define NDP_BINDING_FRAMEWORKS_TORCH_MODES_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

/* The framework's functions. Both take a slow route until ndpy_torch_trust_modes is called. */
bool ndpy_torch_may_record(void);
int ndpy_torch_mark_written(PyObject *tensor);

/* This thread's word of the dispatch keys that torch includes, if the library shows it. */
bool ndpy_torch_included_keys(uint64_t *out);

/* Bumps a tensor's version counter through torch's own symbols, or gives false if it has none. */
bool ndpy_torch_bump(PyObject *tensor);

/* Turns the quick routes on, once the two functions above have passed their check. `inference` is
   the word under inference_mode. */
void ndpy_torch_trust_modes(uint64_t inference);

/* In torch.pxi. */
int ndpy_torch_increment_version(PyObject *tensor);

#endif
