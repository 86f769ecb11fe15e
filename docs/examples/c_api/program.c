/* An array with the program's own allocator, through both DLPack structs, with no Python.

   cc program.c $(python -m ndport config --sources --source-flags) -o program */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <ndport/ndport.h>

static ndp_error error;

static void check(ndp_status status) {
    if (status == NDP_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static void *allocate(void *live, size_t nbytes, size_t alignment) {
    void *data = aligned_alloc(alignment, (nbytes + alignment - 1) / alignment * alignment);
    *(int *)live += data != NULL;
    return data;
}

static void release(void *live, void *data) {
    --*(int *)live;
    free(data);
}

/* Prints the use count before an export, while its import lives, and after. */
static void round_trip(ndp_array *array, int legacy) {
    const ndp_requirements needs = {.alignment = 64, .contiguous = 1};
    ndp_array *imported;
    printf("%s: %" PRId64, legacy ? "legacy" : "versioned", ndp_use_count(array));
    if (legacy) {
        DLManagedTensor *managed;
        check(ndp_to_dlpack_legacy(array, &managed, &error));
        check(ndp_from_dlpack_legacy(managed, &needs, &imported, &error));
    } else {
        DLManagedTensorVersioned *managed;
        check(ndp_to_dlpack(array, &managed, &error));
        check(ndp_from_dlpack(managed, &needs, &imported, &error));
    }
    const float last = ((const float *)ndp_tensor(imported)->data)[ndp_size(imported) - 1];
    printf(" %" PRId64, ndp_use_count(array));
    ndp_release(imported);
    printf(" %" PRId64 ", last value %g\n", ndp_use_count(array), last);
}

int main(void) {
    int live = 0;
    const ndp_allocator allocator = {allocate, release, &live};
    const DLDataType float32 = {kDLFloat, 32, 1};
    const DLDevice cpu = {kDLCPU, 0};
    ndp_array *array;
    check(ndp_empty(2, (int64_t[]){2, 3}, float32, cpu, &allocator, &array, &error));
    for (int64_t i = 0; i < ndp_size(array); i++) ((float *)ndp_tensor(array)->data)[i] = (float)i;

    round_trip(array, 0);
    round_trip(array, 1);
    ndp_release(array);
    printf("blocks still allocated: %d\n", live);

    if (ndp_empty(1, (int64_t[]){-1}, float32, cpu, NULL, &array, &error) != NDP_OK)
        printf("refused: %s\n", error.message);
    return 0;
}
