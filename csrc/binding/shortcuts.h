/* Entry points for the commonest calls. */
#ifndef NDP_BINDING_SHORTCUTS_H
#define NDP_BINDING_SHORTCUTS_H

#include <Python.h>

/* Puts a shortcut in front of from_dlpack, asarray, convert and NDArray.__dlpack__. */
int ndpy_install_shortcuts(PyObject *module_dict);

#endif
