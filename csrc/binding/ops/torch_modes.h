/* What a call must learn from torch, and tell it, besides reading its tensors: whether it is
   recording, and that a tensor was written. Everything here needs the GIL. */
#ifndef NDP_BINDING_OPS_TORCH_MODES_H
#define NDP_BINDING_OPS_TORCH_MODES_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

/* 0 if torch is certainly running eagerly on this thread, with no forward-mode level open; 1 if
   Python has to look; -1 on failure. */
int ndpy_torch_may_record(void);

/* This thread's word of the dispatch keys that torch includes, if the library shows it. */
bool ndpy_torch_included_keys(uint64_t *out);

/* Bumps a tensor's version counter through torch's own symbols, or gives false if it has none. */
bool ndpy_torch_bump(PyObject *tensor);

/* The same, but gives false unless those have proved themselves. */
bool ndpy_torch_bump_quickly(PyObject *tensor);

/* Turns the quick routes on, once they have proved themselves. `inference` is the word under
   inference_mode. */
void ndpy_torch_trust_modes(uint64_t inference);

/* Written in Cython: makes that proof. */
int ndpy_prove_torch_modes(void);

/* Written in Cython: the full answer, for a list of the call's torch tensors. */
int ndpy_torch_records(PyObject *tensors);

#endif
