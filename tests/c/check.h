/* Assertions, and allocations that fail on demand, for the C tests. */
#ifndef NDP_TESTS_CHECK_H
#define NDP_TESTS_CHECK_H

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "ndport/base.h"

_Noreturn void check_failed(const char *file, int line, const char *what, const char *detail);

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition, ""))

/* These two expect an `ndp_error error` in scope, which `call` is given. */
#define CHECK_OK(call)                                                                             \
    ((call) == NDP_OK ? (void)0 : check_failed(__FILE__, __LINE__, #call, error.message))
#define CHECK_FAILS(call, expected, words)                                                         \
    ((error.message[0] = 0, (call) == (expected)) && error.status == (expected) &&                 \
             strstr(error.message, words)                                                          \
         ? (void)0                                                                                 \
         : check_failed(__FILE__, __LINE__, #call " fails with " #expected, error.message))

#define RUN(test) (test(), printf("ok %s\n", #test))

/* Makes the n-th allocation from now fail, counting from 1. Zero fails none. */
void fail_allocation(long n);

/* Whether the chosen allocation has been reached. */
bool allocation_failed(void);

/* Allocations so far, by any thread. */
long allocation_count(void);

#endif
