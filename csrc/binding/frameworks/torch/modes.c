/* torch.jit.trace and dispatch modes pass ordinary tensors, so only torch's thread state shows
   them. Asking through Python would double the cost of a call. */
#include "binding/frameworks/torch/modes.h"

#include <dlfcn.h>

#include "binding/frameworks/torch/reader.h"

/* c10::impl::raw_local_dispatch_key_set. Its first word is 0 while the included keys are the
   default ones. */
#define KEYSET_SYMBOL "_ZN3c104impl26raw_local_dispatch_key_setE"

#define BUMP_SYMBOL "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE"
#define IS_INFERENCE_SYMBOL "_ZN2at6native12is_inferenceERKNS_6TensorE"

static void (*bump_version)(const void *tensor);
static bool (*is_inference)(const void *tensor);

static atomic_bool trusted;
static uint64_t inference_word;
static _Thread_local const uint64_t *included;

bool ndpy_torch_included_keys(uint64_t *out) {
    if (NDP_UNLIKELY(!included)) {
        /* For a thread-local symbol, dlsym gives the calling thread's copy. */
        void *library = ndpy_torch_library();
        if (!library || !(included = dlsym(library, KEYSET_SYMBOL))) return false;
    }
    *out = *included;
    return true;
}

bool ndpy_torch_bump(PyObject *tensor) {
    if (NDP_UNLIKELY(!bump_version)) {
        /* Only the thread that makes the check gets here. */
        void *library = ndpy_torch_library();
        if (!library || !(*(void **)&is_inference = dlsym(library, IS_INFERENCE_SYMBOL)) ||
            !(*(void **)&bump_version = dlsym(library, BUMP_SYMBOL)))
            return false;
    }
    /* The at::Tensor follows the object's head. Bumping an inference tensor would throw. */
    if (!is_inference(tensor + 1)) bump_version(tensor + 1);
    return true;
}

int ndpy_torch_mark_written(PyObject *tensor) {
    return trusted && ndpy_torch_bump(tensor) ? 0 : ndpy_torch_increment_version(tensor);
}

void ndpy_torch_trust_modes(uint64_t inference) {
    inference_word = inference;
    trusted = true;
}

bool ndpy_torch_may_record(void) {
    uint64_t word;
    return !trusted || !ndpy_torch_included_keys(&word) || (word && word != inference_word) ||
           ndpy_torch_may_have_duals();
}
