/* Parsing a call's optional arguments costs as much as the exchange itself, so a call that has none
   comes here first. It goes through the same readers, checks and writers. Whatever is unusual about
   the call or the array sends it on to the full function, which these routes can read twice. */
#include "binding/shortcuts.h"

#include "binding/capsule.h"
#include "binding/exchange.h"

typedef PyObject *entry_point(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);

static entry_point *full_from_dlpack, *full_asarray, *full_convert, *full_dlpack;
static PyObject *numpy_name, *torch_name, *max_version_name, *optional_names[3], *small_one;

#ifdef Py_GIL_DISABLED
#define RESIZES_RACE 1
#else
#define RESIZES_RACE 0
#endif

int ndpy_parse_target(PyObject *to, ndpy_kind *target); /* written in Cython */

static inline bool has_fast_reader(ndpy_kind kind) {
    return kind.route >= NDPY_ROUTE_NUMPY && kind.route <= NDPY_ROUTE_JAX;
}

/* Sets `*result` and returns true if `x` is an ordinary array. */
static inline bool import_plainly(PyObject *x, PyObject **result) {
    ndpy_kind kind;
    ndp_loan loan;
    *result = NULL;
    if (ndpy_kind_of(Py_TYPE(x), &kind) < 0) return true;
    if (!has_fast_reader(kind)) return false;
    const ndpy_outcome outcome =
        ndpy_read(x, kind, NDPY_IMPORTING | NDPY_REFUSE_DUALS, NULL, &loan);
    if (NDP_UNLIKELY(outcome != NDPY_READ)) return outcome == NDPY_FAILED;
    const bool plain = !(loan.array.flags & (NDP_F_RAW | NDP_F_COPIED));
    if (NDP_LIKELY(plain)) *result = ndpy_wrap_loan(&loan);
    ndpy_loan_end(&loan);
    return plain;
}

static PyObject *from_dlpack(PyObject *module, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords) {
    PyObject *result;
    if (count == 1 && !keywords && import_plainly(args[0], &result)) return result;
    return full_from_dlpack(module, args, count, keywords);
}

static PyObject *asarray(PyObject *module, PyObject *const *args, Py_ssize_t count,
                         PyObject *keywords) {
    PyObject *result;
    if (count == 1 && !keywords && import_plainly(args[0], &result)) return result;
    return full_asarray(module, args, count, keywords);
}

static PyObject *convert(PyObject *module, PyObject *const *args, Py_ssize_t count,
                         PyObject *keywords) {
    if (count != 2 || keywords || (args[1] != numpy_name && args[1] != torch_name))
        return full_convert(module, args, count, keywords);
    ndpy_needs needs = {.target = {NDPY_ROUTE_NUMPY, NDPY_FAMILY_NUMPY, 0}};
    ndpy_kind kind;
    ndp_loan loan;
    if (ndpy_kind_of(Py_TYPE(args[0]), &kind) < 0 ||
        (args[1] == torch_name && ndpy_parse_target(torch_name, &needs.target) < 0))
        return NULL;
    const ndpy_outcome outcome = has_fast_reader(kind) && kind.family != needs.target.family
                                     ? ndpy_read(args[0], kind, NDPY_REFUSE_DUALS, NULL, &loan)
                                     : NDPY_NOT_ARRAY;
    if (outcome == NDPY_FAILED) return NULL;
    if (outcome != NDPY_READ) return full_convert(module, args, count, keywords);
    PyObject *result = ndpy_satisfy(&loan, &needs) < 0 ? NULL : ndpy_write(&loan, needs.target);
    ndpy_loan_end(&loan);
    return result;
}

/* Whether every keyword is None, apart from a max_version of (1, minor). */
static inline bool asks_only_for_version_one(PyObject *const *values, PyObject *keywords) {
    bool found = false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *name = PyTuple_GET_ITEM(keywords, i), *value = values[i];
        if (name == max_version_name) {
            found = PyTuple_CheckExact(value) && PyTuple_GET_SIZE(value) == 2 &&
                    PyTuple_GET_ITEM(value, 0) == small_one;
            continue;
        }
        if (value != Py_None) return false;
        if (name != optional_names[0] && name != optional_names[1] && name != optional_names[2])
            return false;
    }
    return found;
}

static PyObject *dlpack(PyObject *self, PyObject *const *args, Py_ssize_t count,
                        PyObject *keywords) {
    const ndp_array *array = ((ndpy_object *)self)->array;
    if (count == 0 && keywords && array->tensor.device.device_type == kDLCPU &&
        (!RESIZES_RACE || array->dynamism == NDP_STATIC) &&
        asks_only_for_version_one(args, keywords))
        return ndpy_export_capsule(array, true, false);
    return full_dlpack(self, args, count, keywords);
}

/* The definitions belong to this extension, and Python calls whatever they point to. */
static void divert(PyMethodDef *definition, entry_point *shortcut, entry_point **full) {
    if (!definition || definition->ml_flags != (METH_FASTCALL | METH_KEYWORDS) || *full) return;
    *full = (entry_point *)(void (*)(void))definition->ml_meth;
    definition->ml_meth = (PyCFunction)(void (*)(void))shortcut;
}

static PyMethodDef *definition_of(PyObject *dict, const char *name) {
    PyObject *found = PyDict_GetItemString(dict, name);
    if (found && PyCFunction_Check(found)) return ((PyCFunctionObject *)found)->m_ml;
    return found && Py_IS_TYPE(found, &PyMethodDescr_Type)
               ? ((PyMethodDescrObject *)found)->d_method
               : NULL;
}

int ndpy_install_shortcuts(PyObject *module_dict) {
    if (!(numpy_name = PyUnicode_InternFromString("numpy")) ||
        !(torch_name = PyUnicode_InternFromString("torch")) ||
        !(max_version_name = PyUnicode_InternFromString("max_version")) ||
        !(optional_names[0] = PyUnicode_InternFromString("stream")) ||
        !(optional_names[1] = PyUnicode_InternFromString("dl_device")) ||
        !(optional_names[2] = PyUnicode_InternFromString("copy")) ||
        !(small_one = PyLong_FromLong(1)))
        return -1;
    divert(definition_of(module_dict, "from_dlpack"), from_dlpack, &full_from_dlpack);
    divert(definition_of(module_dict, "asarray"), asarray, &full_asarray);
    divert(definition_of(module_dict, "convert"), convert, &full_convert);
    divert(definition_of(ndpy_array_type->tp_dict, "__dlpack__"), dlpack, &full_dlpack);
    return 0;
}
