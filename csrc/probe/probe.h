/* What the conformance checker cannot do from Python: deleters that need no interpreter, threads
   that Python never saw, and calls whose status and exception are told apart.

   Nothing here uses the rest of ndport, so that ndport can be judged like any other library.
   Pointers cross as Python integers and are trusted: only the checker's worker process calls in. */
#ifndef NDP_PROBE_H
#define NDP_PROBE_H

#include <Python.h>

extern PyMethodDef ndp_probe_capsule_methods[];
extern PyMethodDef ndp_probe_release_methods[];
extern PyMethodDef ndp_probe_table_methods[];

/* An "O&" converter from an integer to a pointer. */
int ndp_probe_address(PyObject *integer, void *out);

/* Clears the pending exception and returns a new reference to it, or to None. */
PyObject *ndp_probe_take_exception(void);

#endif
