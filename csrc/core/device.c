#include "core/device.h"

#include <stdio.h>
#include <string.h>

const uint8_t ndp_device_trait_table[NDP_DEVICE_TYPE_LIMIT] = {
#define ROW(name, type, traits) [type] = traits,
    NDP_DEVICES(ROW)
#undef ROW
};

static const char *const names[NDP_DEVICE_TYPE_LIMIT] = {
#define ROW(name, type, traits) [type] = #name,
    NDP_DEVICES(ROW)
#undef ROW
};

static const char unknown_prefix[] = "device";

const char *ndp_device_type_name(int32_t type) {
    if (type == NDP_DEVICE_META) return "meta";
    return (uint32_t)type < NDP_DEVICE_TYPE_LIMIT ? names[type] : NULL;
}

ndp_text ndp_device_text(DLDevice device) {
    ndp_text out;
    const char *name = ndp_device_type_name((int32_t)device.device_type);
    if (!name)
        snprintf(out.text, sizeof out.text, "%s%d:%d", unknown_prefix, (int)device.device_type,
                 (int)device.device_id);
    else if (device.device_id == 0 &&
             (device.device_type == kDLCPU || (int32_t)device.device_type == NDP_DEVICE_META))
        snprintf(out.text, sizeof out.text, "%s", name);
    else
        snprintf(out.text, sizeof out.text, "%s:%d", name, (int)device.device_id);
    return out;
}

static bool parse_number(const char *digits, size_t length, int32_t *out) {
    int64_t value = 0;
    for (size_t i = 0; i < length; i++) {
        if (digits[i] < '0' || digits[i] > '9') return false;
        value = value * 10 + (digits[i] - '0');
        if (value > INT32_MAX) return false;
    }
    *out = (int32_t)value;
    return length > 0;
}

static bool parse_type(const char *name, size_t length, int32_t *out) {
    for (*out = 0; *out < NDP_DEVICE_TYPE_LIMIT; ++*out)
        if (names[*out] && strlen(names[*out]) == length && !memcmp(name, names[*out], length))
            return true;
    *out = NDP_DEVICE_META;
    if (length == 4 && !memcmp(name, ndp_device_type_name(*out), length)) return true;
    const size_t prefix = sizeof unknown_prefix - 1;
    return length > prefix && !memcmp(name, unknown_prefix, prefix) &&
           parse_number(name + prefix, length - prefix, out);
}

bool ndp_device_parse(const char *name, size_t length, DLDevice *out) {
    const char *colon = memchr(name, ':', length);
    const size_t stem = colon ? (size_t)(colon - name) : length;
    int32_t type, index = 0;
    if (!parse_type(name, stem, &type)) return false;
    if (colon && !parse_number(colon + 1, length - stem - 1, &index)) return false;
    *out = (DLDevice){(DLDeviceType)type, index};
    return true;
}
