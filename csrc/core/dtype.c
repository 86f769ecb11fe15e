#include "core/dtype.h"

#include <stdio.h>
#include <string.h>

const ndp_dtype_row ndp_dtypes[NDP_DTYPE_COUNT] = {
#define ROW(name, code, bits, kind) {#name, {code, bits, 1}, NDP_KIND_##kind},
    NDP_DTYPES(ROW)
#undef ROW
};

const uint8_t ndp_dtype_rows_plus_one[NDP_CODE_COUNT][256] = {
#define ROW(name, code, bits, kind) [code][bits] = NDP_ID_##name + 1,
    NDP_DTYPES(ROW)
#undef ROW
};

ndp_status ndp_dtype_check(DLDataType dtype, ndp_status status, ndp_error *error) {
    if (ndp_dtype_is_valid(dtype)) return NDP_OK;
    if (dtype.code >= NDP_CODE_COUNT)
        return ndp_set_error(error, status, "dtype.code is %u, expected a DLPack code from 0 to %d",
                             dtype.code, NDP_CODE_COUNT - 1);
    if (dtype.lanes == 0)
        return ndp_set_error(error, status, "dtype.lanes is 0, expected 1 or more");
    char widths[32] = "";
    size_t used = 0;
    for (int id = 0; id < NDP_DTYPE_COUNT; id++)
        if (ndp_dtypes[id].dtype.code == dtype.code)
            used += (size_t)snprintf(widths + used, sizeof widths - used, "%s%u", used ? ", " : "",
                                     ndp_dtypes[id].dtype.bits);
    return ndp_set_error(error, status, "dtype.bits is %u, but dtype.code %u comes only in %s bits",
                         dtype.bits, dtype.code, widths);
}

ndp_text ndp_dtype_text(DLDataType dtype) {
    ndp_text out;
    const int id = ndp_dtype_id(dtype);
    if (id < 0)
        snprintf(out.text, sizeof out.text, "(code %u, %u bits, %u lanes)", dtype.code, dtype.bits,
                 dtype.lanes);
    else if (dtype.lanes == 1)
        snprintf(out.text, sizeof out.text, "%s", ndp_dtypes[id].name);
    else
        snprintf(out.text, sizeof out.text, "%s_x%u", ndp_dtypes[id].name, dtype.lanes);
    return out;
}

/* The lanes that a name's suffix gives ("" or "_x4"), or 0. */
static uint16_t parse_lanes(const char *suffix, size_t length) {
    if (length == 0) return 1;
    if (length < 3 || suffix[0] != '_' || suffix[1] != 'x') return 0;
    uint32_t lanes = 0;
    for (size_t i = 2; i < length; i++) {
        if (suffix[i] < '0' || suffix[i] > '9') return 0;
        lanes = lanes * 10 + (uint32_t)(suffix[i] - '0');
        if (lanes > UINT16_MAX) return 0;
    }
    return (uint16_t)lanes;
}

bool ndp_dtype_parse(const char *name, size_t length, DLDataType *out) {
    for (int id = 0; id < NDP_DTYPE_COUNT; id++) {
        const size_t stem = strlen(ndp_dtypes[id].name);
        if (stem > length || memcmp(name, ndp_dtypes[id].name, stem) != 0) continue;
        const uint16_t lanes = parse_lanes(name + stem, length - stem);
        if (lanes == 0) continue;
        *out = ndp_dtypes[id].dtype;
        out->lanes = lanes;
        return true;
    }
    return false;
}
