/* What the tests of the copy engine share. */
#ifndef NDP_TESTS_COPY_CASES_H
#define NDP_TESTS_COPY_CASES_H

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "copy/copy.h"

#define DTYPE(name) (ndp_dtypes[NDP_ID_##name].dtype)
#define LIST(...) ((int64_t[]){__VA_ARGS__})

static _Thread_local ndp_error error;

/* NULL strides mean C order. */
static inline ndp_array *describe(ndp_loan *loan, void *data, int32_t ndim, int64_t *shape,
                                  int64_t *strides, DLDataType dtype, uint32_t flags) {
    const DLTensor tensor = {data, NDP_CPU, ndim, dtype, shape, strides, 0};
    ndp_loan_init(loan);
    CHECK_OK(ndp_loan_describe(loan, &tensor, flags, &error));
    return &loan->array;
}

/* Casts adjacent elements, of a byte each if they are smaller. */
static inline ndp_status cast_flat(void *out, DLDataType to, void *in, DLDataType from,
                                   int64_t count, uint32_t options) {
    ndp_loan a, b;
    return ndp_copy(describe(&a, out, 1, &count, NULL, to, NDP_F_PADDED),
                    describe(&b, in, 1, &count, NULL, from, NDP_F_PADDED), options, &error);
}

static inline void check_child_succeeds(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

/* Runs `tests` at each level that this machine has. A process reads NDPORT_ISA only once. */
static inline void with_each_isa(void (*tests)(void)) {
    static const char *const names[] = {"portable", "avx2", "avx512"};
    for (int i = 0; i < 3; i++) {
        fflush(stdout);
        const pid_t child = fork();
        if (child == 0) {
            setenv("NDPORT_ISA", names[i], 1);
            if (i > 0 && ndp_copy_configure(&error) != NDP_OK) exit(0);
            CHECK(strcmp(ndp_copy_isa(), names[i]) == 0);
            printf("with %s\n", names[i]);
            tests();
            exit(0);
        }
        check_child_succeeds(child);
    }
}

#endif
