#include "binding/frameworks/torch/reader.h"

#include <dlfcn.h>

#include "core/layout.h"

/* The shim's handle is the address of an at::Tensor, whose one member points to the TensorImpl. */
typedef struct torch_tensor {
    PyObject ob_base;
    void *impl;
} torch_tensor;

/* X(field, symbol, result, parameters). Those with mangled names are not a stable ABI. */
#define SYMBOLS(X)                                                                                 \
    X(data, "aoti_torch_get_data_ptr", int32_t, (void *, void **))                                 \
    X(ndim, "aoti_torch_get_dim", int32_t, (void *, int64_t *))                                    \
    X(shape, "aoti_torch_get_sizes", int32_t, (void *, int64_t **))                                \
    X(strides, "aoti_torch_get_strides", int32_t, (void *, int64_t **))                            \
    X(dtype, "aoti_torch_get_dtype", int32_t, (void *, int32_t *))                                 \
    X(layout, "aoti_torch_get_layout", int32_t, (void *, int32_t *))                               \
    X(device_type, "aoti_torch_get_device_type", int32_t, (void *, int32_t *))                     \
    X(device_index, "aoti_torch_get_device_index", int32_t, (void *, int32_t *))                   \
    X(offset, "aoti_torch_get_storage_offset", int32_t, (void *, int64_t *))                       \
    X(storage_size, "aoti_torch_get_storage_size", int32_t, (void *, int64_t *))                   \
    X(strided_code, "aoti_torch_layout_strided", int32_t, (void))                                  \
    X(cpu_code, "aoti_torch_device_type_cpu", int32_t, (void))                                     \
    X(cuda_code, "aoti_torch_device_type_cuda", int32_t, (void))                                   \
    X(grad_mode, "aoti_torch_grad_mode_is_enabled", bool, (void))                                  \
    X(is_negative, "_ZN2at6native6is_negERKNS_6TensorE", bool, (void *))                           \
    X(is_conjugate, "_ZN2at6native7is_conjERKNS_6TensorE", bool, (void *))                         \
    X(is_zero, "_ZN2at6native14_is_zerotensorERKNS_6TensorE", bool, (void *))                      \
    X(requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv", bool, (void *))

static struct {
#define FIELD(field, symbol, result, parameters) result(*field) parameters;
    SYMBOLS(FIELD)
#undef FIELD
    void *library;
    PyTypeObject *storage_type;
    PyObject *get_storage, *forward_ad, *level_name, *no_level;
    int storage_word, object_word; /* see ndpy_torch_find_storage; 0 if unknown */
    int32_t strided, cpu, cuda;
    DLDeviceType gpu;
    DLDataType dtypes[128]; /* by torch's ScalarType; 0 lanes where DLPack has none */
} torch;

static atomic_bool trusted;

static void learn_dtype(DLDataType dtype) {
    char symbol[sizeof(ndp_text) + 32];
    snprintf(symbol, sizeof symbol, "aoti_torch_dtype_%s", ndp_dtype_text(dtype).text);
    int32_t (*get_code)(void) = (int32_t (*)(void))dlsym(torch.library, symbol);
    if (get_code && (uint32_t)get_code() < sizeof torch.dtypes / sizeof *torch.dtypes)
        torch.dtypes[get_code()] = dtype;
}

const char *ndpy_torch_link(const char *path, PyObject *get_storage, PyObject *storage_type,
                            int gpu) {
    torch.library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!torch.library) return "the library";
#define FIND(field, symbol, result, parameters)                                                    \
    if (!(torch.field = (result(*) parameters)dlsym(torch.library, symbol))) return symbol;
    SYMBOLS(FIND)
#undef FIND
    for (int id = 0; id < NDP_DTYPE_COUNT; id++)
        if (ndp_dtypes[id].dtype.bits >= 8) learn_dtype(ndp_dtypes[id].dtype);
    learn_dtype((DLDataType){kDLFloat4_e2m1fn, 4, 2});
    torch.strided = torch.strided_code();
    torch.cpu = torch.cpu_code();
    torch.cuda = torch.cuda_code();
    torch.gpu = (DLDeviceType)gpu;
    torch.get_storage = Py_NewRef(get_storage);
    torch.storage_type = (PyTypeObject *)Py_NewRef(storage_type);
    return NULL;
}

void *ndpy_torch_impl(PyObject *tensor) { return ((torch_tensor *)tensor)->impl; }

static int find_word(void *const *words, int count, const void *wanted) {
    for (int word = 1; word < count; word++)
        if (words[word] == wanted) return word;
    return 0;
}

void ndpy_torch_find_storage(PyObject *tensor, PyObject *storage, void *storage_impl) {
    torch.storage_word = find_word(ndpy_torch_impl(tensor), 4, storage_impl);
    torch.object_word = torch.storage_word ? find_word(storage_impl, 12, storage) : 0;
}

/* A storage keeps its Python object once it has one, and asking torch for it costs as much as all
   the rest. Older versions set the low bit while the object must not be used as it is. */
static inline PyObject *storage_object(PyObject *x) {
#ifndef Py_GIL_DISABLED
    void *const *impl =
        torch.object_word ? ((void ***)ndpy_torch_impl(x))[torch.storage_word] : NULL;
    PyObject *known = impl ? impl[torch.object_word] : NULL;
    if (known && !((uintptr_t)known & 1)) return Py_NewRef(known);
#endif
    return PyObject_Vectorcall(torch.get_storage, &x, 1, NULL);
}

int ndpy_torch_trust(PyObject *forward_ad) {
    if (!(torch.level_name = PyUnicode_InternFromString("_current_level")) ||
        !(torch.no_level = PyLong_FromLong(-1)))
        return -1;
    torch.forward_ad = Py_NewRef(forward_ad);
    trusted = true;
    return 0;
}

/* The value is only compared, and -1 is a singleton. */
bool ndpy_torch_may_have_duals(void) {
    return PyDict_GetItemWithError(torch.forward_ad, torch.level_name) != torch.no_level;
}

void *ndpy_torch_library(void) { return trusted ? torch.library : NULL; }

inline bool ndpy_fits_storage(const ndp_array *array, uintptr_t base, int64_t nbytes) {
    if (array->size == 0) return true;
    int64_t low, high;
    ndp_byte_span(array, &low, &high);
    const uint64_t start = (uintptr_t)array->tensor.data - base;
    return base && !low && start <= (uint64_t)nbytes && high <= nbytes - (int64_t)start;
}

static bool describe(void *handle, ndp_loan *loan) {
    DLTensor tensor = {.device = NDP_CPU};
    int32_t layout, device, dtype;
    int64_t ndim, offset, nbytes;
    if (torch.layout(handle, &layout) || layout != torch.strided || torch.dtype(handle, &dtype) ||
        (uint32_t)dtype >= sizeof torch.dtypes / sizeof *torch.dtypes ||
        !torch.dtypes[dtype].lanes || torch.device_type(handle, &device))
        return false;
    if (NDP_UNLIKELY(device != torch.cpu)) {
        tensor.device.device_type = torch.gpu;
        if (device != torch.cuda || torch.device_index(handle, &tensor.device.device_id))
            return false;
    }
    if (torch.is_negative(handle) || torch.is_conjugate(handle) || torch.is_zero(handle) ||
        torch.ndim(handle, &ndim) || ndim > NDP_MAX_DIMS || torch.shape(handle, &tensor.shape) ||
        torch.strides(handle, &tensor.strides) || torch.offset(handle, &offset) ||
        torch.storage_size(handle, &nbytes) || torch.data(handle, &tensor.data))
        return false;
    tensor.ndim = (int32_t)ndim;
    tensor.dtype = torch.dtypes[dtype];
    const uintptr_t itemsize = (uintptr_t)ndp_element_bits(tensor.dtype, false) / 8;
    return ndp_loan_describe(loan, &tensor, 0, NULL) == NDP_OK &&
           ndpy_fits_storage(&loan->array, (uintptr_t)tensor.data - (uintptr_t)offset * itemsize,
                             nbytes);
}

ndpy_outcome ndpy_read_torch_quickly(PyObject *x, unsigned mode, ndp_loan *loan) {
    torch_tensor *tensor = (torch_tensor *)x;
    if (!(mode & NDPY_ALLOW_GRAD) && torch.requires_grad(tensor->impl) && torch.grad_mode())
        return NDPY_REQUIRES_GRAD;
    /* Holding the tensor would not do: set_() gives it other memory, and frees this. */
    PyObject *storage = storage_object(x);
    if (NDP_UNLIKELY(!storage)) {
        if (!PyErr_ExceptionMatches(PyExc_Exception)) return NDPY_FAILED;
        PyErr_Clear();
        return NDPY_NOT_ARRAY;
    }
    if (NDP_UNLIKELY(!Py_IS_TYPE(storage, torch.storage_type) || !describe(&tensor->impl, loan))) {
        Py_DECREF(storage);
        return NDPY_NOT_ARRAY;
    }
    ndpy_loan_hold(loan, storage);
    loan->owner_flags = NDP_OWNER_NEEDS_HOST | NDPY_OWNER_IS_MEMORY;
    return NDPY_READ;
}

int ndpy_read_torch(PyObject *x, ndp_loan *loan, unsigned mode, PyObject *Py_UNUSED(stream),
                    const ndpy_reader *Py_UNUSED(self)) {
    if (NDP_LIKELY(atomic_load_explicit(&trusted, memory_order_acquire) &&
                   !((mode & NDPY_REFUSE_DUALS) && ndpy_torch_may_have_duals()))) {
        const ndpy_outcome outcome = ndpy_read_torch_quickly(x, mode, loan);
        if (NDP_LIKELY(outcome != NDPY_NOT_ARRAY)) return outcome;
    }
    return ndpy_read_torch_safely(x, mode, loan);
}
