#include "probe.h"

#ifdef __linux__
#include <signal.h>
#include <sys/prctl.h>
#endif

int ndp_probe_address(PyObject *integer, void *out) {
    void *address = PyLong_AsVoidPtr(integer);
    memcpy(out, &address, sizeof address);
    return address != NULL || !PyErr_Occurred();
}

PyObject *ndp_probe_take_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (!type) Py_RETURN_NONE;
    PyErr_NormalizeException(&type, &value, &traceback);
    Py_DECREF(type);
    Py_XDECREF(traceback);
    return value;
}

static PyObject *confine(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
#ifdef __linux__
    /* A core size limit of zero does not stop a dump that is piped to a crash reporter. */
    if (prctl(PR_SET_DUMPABLE, 0UL) || prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL))
        return PyErr_SetFromErrno(PyExc_OSError);
#endif
    Py_RETURN_NONE;
}

static PyMethodDef process_methods[] = {
    {"confine", confine, METH_NOARGS, "Leave no core dump, and die with the parent process."},
    {NULL, NULL, 0, NULL},
};

static int add_functions(PyObject *module) {
    return PyModule_AddFunctions(module, ndp_probe_capsule_methods) ||
                   PyModule_AddFunctions(module, ndp_probe_release_methods) ||
                   PyModule_AddFunctions(module, ndp_probe_table_methods)
               ? -1
               : 0;
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, add_functions},
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};

PyMODINIT_FUNC PyInit__probe(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "ndport._check._probe",
                                     .m_methods = process_methods, .m_slots = slots};
    return PyModuleDef_Init(&definition);
}
