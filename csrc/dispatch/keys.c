#include "dispatch/keys.h"

#include <stdio.h>
#include <stdlib.h>

#include "dispatch/schema.h"

_Static_assert((int)NDP_DEVICE_TYPE_LIMIT <= (int)NDP_KEY_META, "a backend key is a device type");

/* Pinned and managed memory have no keys of their own. */
static _Atomic(const char *) names[NDP_KEY_COUNT] = {
    [kDLCPU] = "CPU",
    [kDLCUDA] = "CUDA",
    [kDLOpenCL] = "OpenCL",
    [kDLVulkan] = "Vulkan",
    [kDLMetal] = "Metal",
    [kDLVPI] = "VPI",
    [kDLROCM] = "ROCm",
    [kDLExtDev] = "ExtDev",
    [kDLOneAPI] = "OneAPI",
    [kDLWebGPU] = "WebGPU",
    [kDLHexagon] = "Hexagon",
    [kDLMAIA] = "MAIA",
    [kDLTrn] = "Trn",
    [NDP_DEVICE_TPU] = "TPU",
    [NDP_DEVICE_TPU_HOST] = "TPUHost",
    [NDP_DEVICE_ASCEND] = "Ascend",
    [NDP_KEY_META] = "Meta",
    [NDP_KEY_AUTOGRAD] = "Autograd",
    [NDP_KEY_PROFILE] = "Profile",
};

const char *ndp_key_name(ndp_key key) {
    return key >= 0 && key < NDP_KEY_COUNT ? atomic_load(&names[key]) : NULL;
}

ndp_key ndp_key_named(const char *name) {
    for (ndp_key key = 0; key < NDP_KEY_COUNT; key++) {
        const char *known = ndp_key_name(key);
        if (known && !strcmp(known, name)) return key;
    }
    return -1;
}

ndp_text ndp_keys_text(ndp_keyset keys) {
    ndp_text out = {"none"};
    size_t used = 0;
    for (; keys; keys &= keys - 1) {
        const ndp_key key = __builtin_ctzll(keys);
        const char *name = key == NDP_KEY_ANY ? "the catch-all" : ndp_key_name(key);
        snprintf(out.text + used, sizeof out.text - used, "%s%s", used ? ", " : "",
                 name ? name : "an unknown key");
        used = strlen(out.text);
    }
    return out;
}

ndp_status ndp_key_make(const char *name, ndp_key *out, ndp_error *error) {
    if (!name || !out || !ndp_is_identifier(name))
        return ndp_set_error(error, NDP_VALUE_ERROR,
                             "a key's name is '%s', expected an identifier such as 'Logging'",
                             name ? name : "");
    const ndp_key known = ndp_key_named(name);
    if (known >= 0 && (known < NDP_KEY_FIRST_LAYER || known == NDP_KEY_PROFILE))
        return ndp_set_error(error, NDP_VALUE_ERROR, "%s is a built-in key; choose another name",
                             name);
    char *copy = malloc(strlen(name) + 1);
    if (!copy) return ndp_out_of_memory(error);
    strcpy(copy, name);
    /* Slots fill in order, so two threads that make one name meet at one slot. */
    for (ndp_key key = NDP_KEY_FIRST_LAYER; key < NDP_KEY_PROFILE; key++) {
        const char *present = NULL;
        if (!atomic_compare_exchange_strong(&names[key], &present, copy)) {
            if (strcmp(present, name)) continue;
            free(copy);
        }
        *out = key;
        return NDP_OK;
    }
    free(copy);
    return ndp_set_error(error, NDP_RUNTIME_ERROR,
                         "cannot make the key %s: the limit is %d layers in a process", name,
                         NDP_KEY_PROFILE - NDP_KEY_FIRST_LAYER);
}

_Atomic int ndp_threads_with_keys;
static _Thread_local ndp_thread_keys thread_keys;

ndp_thread_keys ndp_thread_keys_get(void) { return thread_keys; }

void ndp_thread_keys_swap(ndp_keyset *included, ndp_keyset *excluded) {
    const ndp_thread_keys before = thread_keys;
    thread_keys = (ndp_thread_keys){*included, *excluded};
    const int change = ((*included | *excluded) != 0) - ((before.included | before.excluded) != 0);
    if (change) atomic_fetch_add_explicit(&ndp_threads_with_keys, change, memory_order_relaxed);
    *included = before.included;
    *excluded = before.excluded;
}
