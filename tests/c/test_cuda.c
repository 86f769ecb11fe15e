/* Streams, launches, allocation and transfers, on the driver's double. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../cuda/driver_double.h"
#include "check.h"
#include "cuda/allocate.h"
#include "cuda/launch.h"
#include "cuda/reaper.h"
#include "cuda/transfer.h"

#define GPU0 ((DLDevice){kDLCUDA, 0})
#define GPU1 ((DLDevice){kDLCUDA, 1})
#define PINNED ((DLDevice){kDLCUDAHost, 0})
#define STREAM(number) ((void *)number)

enum { COUNT = 8, UNKNOWN = 999 };
static const int64_t count = COUNT;
static _Thread_local ndp_error error;

static ndp_spec bytes_on(DLDevice device) {
    return (ndp_spec){.ndim = 1, .shape = &count, .dtype = {kDLUInt, 8, 1}, .device = device};
}

static ndp_array *make(DLDevice device, void *stream) {
    const ndp_spec spec = bytes_on(device);
    ndp_array *array;
    CHECK_OK(ndp_device_allocate(&spec, stream, &array, &error));
    return array;
}

/* Queues a write that runs only when something waits for it. */
static ndp_array *pending(DLDevice device, void *stream, uint8_t value) {
    ndp_array *array = make(device, stream);
    CHECK_OK(ndp_cuda_fill(array, &value, 1, &error));
    return array;
}

static uint8_t last_byte(ndp_array *array) {
    ndp_array *host = make(NDP_CPU, NULL);
    CHECK_OK(ndp_cuda_transfer(host, array, &error));
    const uint8_t value = ((uint8_t *)host->tensor.data)[COUNT - 1];
    ndp_release(host);
    return value;
}

static void count_release(void *counter, void *data) {
    (void)data;
    ++*(atomic_int *)counter;
}

/* The same memory, as another library would lend it. */
static ndp_array *foreign(const ndp_array *array, atomic_int *released) {
    ndp_array *alias;
    CHECK_OK(ndp_wrap(&array->tensor, 0, count_release, released, &alias, &error));
    alias->storage->stream = ndp_array_stream(array);
    return alias;
}

static void check_nothing_is_left(void) {
    double_finish();
    ndp_reaper_drain();
    CHECK(double_live() == 0);
    CHECK(double_thread_is(0));
}

static void test_the_same_stream_never_calls_the_driver(void) {
    CHECK_OK(ndp_stream_order(GPU0, STREAM(7), GPU0, STREAM(7), &error));
    CHECK_OK(ndp_stream_order(GPU0, NULL, GPU0, STREAM(7), &error));
    CHECK_OK(ndp_stream_order(GPU0, STREAM(7), GPU0, NULL, &error));
    CHECK(!*double_take_log());
}

static void test_ordering_is_an_event_in_the_producers_context(void) {
    CHECK_OK(ndp_cuda_load(&error));
    double_take_log();
    CHECK_OK(ndp_stream_order(GPU1, STREAM(57), GPU0, STREAM(8), &error));
    CHECK(!strcmp(double_take_log(),
                  "cuStreamGetCtx 8\ncuCtxGetCurrent\ncuCtxPushCurrent_v2\n"
                  "cuStreamGetCaptureInfo_v2 8\ncuStreamGetCtx 57\ncuCtxGetCurrent\n"
                  "cuCtxPushCurrent_v2\ncuStreamGetCaptureInfo_v2 57\ncuEventCreate\n"
                  "cuEventRecord 57\ncuCtxPopCurrent_v2\ncuStreamWaitEvent 8\ncuEventDestroy_v2\n"
                  "cuCtxPopCurrent_v2"));
    check_nothing_is_left();
}

static void test_each_gpu_has_its_own_default_stream(void) {
    ndp_array *source = pending(GPU1, NULL, 5), *destination = make(GPU0, NULL);
    CHECK_OK(ndp_cuda_transfer(destination, source, &error));
    CHECK(strstr(double_take_log(), "cuMemcpyPeerAsync legacy:0"));
    CHECK(last_byte(destination) == 5);
    ndp_release(source);
    ndp_release(destination);
    check_nothing_is_left();
}

static void test_the_callers_context_is_restored(void) {
    cu_context theirs, current;
    CHECK(!cuDevicePrimaryCtxRetain(&theirs, 1) && !cuCtxPushCurrent_v2(theirs));
    ndp_array *array = pending(GPU0, NULL, 3);
    CHECK(last_byte(array) == 3);
    CHECK(double_thread_is(1) && !cuCtxPopCurrent_v2(&current) && current == theirs);
    ndp_release(array);
    check_nothing_is_left();
}

static void *fill_on_own_stream(void *out) {
    void *stream;
    CHECK_OK(ndp_stream_from_number(GPU0, 2, &stream, &error));
    CHECK(ndp_stream_number(GPU0, stream) == 2);
    *(ndp_array **)out = pending(GPU0, stream, 9);
    return NULL;
}

static void test_another_threads_per_thread_stream_is_not_ours(void) {
    ndp_array *array;
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, fill_on_own_stream, &array) &&
          !pthread_join(thread, NULL));
    CHECK(ndp_stream_number(GPU0, ndp_array_stream(array)) == 1);
    CHECK(last_byte(array) == 9);
    ndp_release(array);
    check_nothing_is_left();
}

static void test_a_later_write_waits_for_a_read_on_another_stream(void) {
    ndp_array *source = pending(GPU0, STREAM(7), 1), *destination = make(GPU0, STREAM(8));
    CHECK_OK(ndp_cuda_transfer(destination, source, &error));
    CHECK_OK(ndp_cuda_fill(source, "\2", 1, &error));
    CHECK(last_byte(source) == 2);
    CHECK(last_byte(destination) == 1);
    ndp_release(source);
    ndp_release(destination);
    check_nothing_is_left();
}

static void test_foreign_memory_is_held_until_the_work_has_run(void) {
    atomic_int released = 0;
    ndp_array *memory = make(GPU0, STREAM(7)), *destination = make(GPU0, STREAM(7));
    ndp_array *source = foreign(memory, &released);
    CHECK_OK(ndp_cuda_transfer(destination, source, &error));
    CHECK(ndp_use_count(source) == 2);
    ndp_release(source);
    CHECK(released == 0);
    double_finish();
    ndp_reaper_drain();
    CHECK(released == 1);
    ndp_release(memory);
    ndp_release(destination);
    check_nothing_is_left();
}

static void test_memory_that_is_due_on_return_is_given_back_whatever_fails(void) {
    for (int n = 1, reached = true; reached; n++) {
        atomic_int released = 0;
        ndp_array *memory = pending(GPU0, STREAM(7), 3), *destination = make(GPU0, STREAM(8));
        ndp_array *source = foreign(memory, &released);
        source->storage->owner_flags |= NDP_OWNER_DUE_ON_RETURN;
        double_fail(NULL, n, 1, UNKNOWN);
        const ndp_status status = ndp_cuda_transfer(destination, source, &error);
        reached = double_failed();
        ndp_release(source);
        CHECK(released == 1);
        CHECK(status == NDP_OK ? last_byte(destination) == 3 : reached);
        ndp_release(memory);
        ndp_release(destination);
        check_nothing_is_left();
    }
}

static void test_release_does_not_call_the_driver(void) {
    ndp_array *device = make(GPU0, NULL), *pinned = make(PINNED, NULL);
    double_take_log();
    ndp_release(device);
    ndp_release(pinned);
    CHECK(!*double_take_log());
    check_nothing_is_left();
}

static void test_memory_being_freed_is_waited_for_when_there_is_no_other(void) {
    double_set_capacity(COUNT);
    for (int i = 0; i < 50; i++) ndp_release(make(GPU0, NULL));
    ndp_array *only = make(GPU0, NULL), *second;
    const ndp_spec spec = bytes_on(GPU0);
    CHECK_FAILS(ndp_device_allocate(&spec, NULL, &second, &error), NDP_MEMORY_ERROR,
                "8 bytes on cuda:0");
    ndp_release(only);
    double_set_capacity(1 << 30);
    check_nothing_is_left();
}

/* Allocates, orders, holds, copies through an overlap and to the host, and stops at a failure. */
static ndp_status use_everything(ndp_array *input, ndp_array *host) {
    ndp_spec spec = bytes_on(GPU0);
    spec.zeroed = true;
    ndp_array *made;
    NDP_TRY(ndp_device_allocate(&spec, STREAM(8), &made, &error));
    ndp_loan head, tail;
    ndp_loan_borrow(&head, made);
    head.shape[0] = head.array.size = COUNT - 1;
    ndp_loan_borrow(&tail, &head.array);
    tail.array.tensor.data = (char *)tail.array.tensor.data + 1;
    ndp_status status = ndp_cuda_transfer(made, input, &error);
    if (status == NDP_OK) status = ndp_cuda_transfer(&tail.array, &head.array, &error);
    if (status == NDP_OK) status = ndp_cuda_transfer(host, made, &error);
    ndp_release(made);
    return status;
}

/* Returns whether the failure, of the n-th driver call or else the n-th allocation, was reached. */
static bool fail_once(int n, bool driver, bool captured) {
    atomic_int released = 0;
    ndp_array *memory = make(GPU0, STREAM(7)), *host = make(PINNED, NULL);
    memcpy(host->tensor.data, "abcdefgh", COUNT);
    CHECK_OK(ndp_cuda_transfer(memory, host, &error));
    ndp_array *input = foreign(memory, &released);
    const cu_graph graph = captured ? double_begin_capture(STREAM(8)) : NULL;

    double_fail(NULL, n, driver, UNKNOWN);
    fail_allocation(driver ? 0 : n);
    const ndp_status status = use_everything(input, host);
    const bool reached = driver ? double_failed() : allocation_failed();
    fail_allocation(0);
    ndp_release(input);

    if (captured) {
        CHECK(double_end_capture(STREAM(8)) == 0);
        if (status == NDP_OK) double_replay(graph);
        double_destroy_graph(graph);
    }
    if (status == NDP_OK)
        CHECK(!memcmp(host->tensor.data, "aabcdefg", COUNT));
    else
        CHECK(reached && strstr(error.message, driver ? "CUDA_ERROR_UNKNOWN (999)" : "memory"));
    double_finish();
    ndp_reaper_drain();
    CHECK(released == 1);
    ndp_release(memory);
    ndp_release(host);
    check_nothing_is_left();
    return reached;
}

static void test_any_one_failure_leaks_nothing_and_spoils_no_capture(void) {
    for (int kind = 0; kind < 4; kind++) {
        int n = 1;
        while (fail_once(n, kind & 1, kind & 2)) n++;
        CHECK(n > (kind & 1 ? 50 : 5));
    }
}

static void test_a_capture_forks_and_joins_a_second_stream(void) {
    ndp_array *source = make(GPU0, STREAM(7)), *destination = make(GPU0, STREAM(8));
    const cu_graph graph = double_begin_capture(STREAM(7));
    CHECK_OK(ndp_cuda_fill(source, "\4", 1, &error));
    CHECK_OK(ndp_cuda_transfer(destination, source, &error));
    CHECK_FAILS(ndp_stream_wait(GPU0, STREAM(7), &error), NDP_RUNTIME_ERROR, "captured");
    CHECK_FAILS(ndp_stream_order(GPU0, STREAM(7), GPU0, NDP_DEFAULT_STREAM, &error),
                NDP_RUNTIME_ERROR, "use_stream");
    CHECK(double_end_capture(STREAM(7)) == 0);
    CHECK(last_byte(destination) != 4);
    double_replay(graph);
    CHECK(last_byte(destination) == 4);
    double_destroy_graph(graph);
    ndp_release(source);
    ndp_release(destination);
    check_nothing_is_left();
}

static void *churn(void *shared) {
    for (int i = 0; i < 20; i++) {
        ndp_array *own = make(GPU0, STREAM(9));
        CHECK_OK(ndp_cuda_transfer(own, shared, &error));
        CHECK(last_byte(own) == 6);
        ndp_release(own);
    }
    ndp_release(shared);
    CHECK(double_thread_is(0));
    return NULL;
}

static void test_threads_share_an_array_and_the_last_one_frees_it(void) {
    ndp_array *shared = pending(GPU0, STREAM(7), 6);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        CHECK(!pthread_create(&threads[i], NULL, churn, ndp_retain(shared)));
    ndp_release(shared);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    check_nothing_is_left();
}

static void test_a_forked_child_refuses_cuda_and_frees_nothing(void) {
    ndp_array *array = make(GPU0, NULL), *other;
    const pid_t child = fork();
    if (!child) {
        const ndp_spec spec = bytes_on(GPU0);
        double_take_log();
        CHECK_FAILS(ndp_device_allocate(&spec, NULL, &other, &error), NDP_RUNTIME_ERROR, "spawn");
        ndp_release(array);
        _exit(*double_take_log() != 0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    ndp_release(array);
    check_nothing_is_left();
}

int main(void) {
    RUN(test_the_same_stream_never_calls_the_driver);
    RUN(test_ordering_is_an_event_in_the_producers_context);
    RUN(test_each_gpu_has_its_own_default_stream);
    RUN(test_the_callers_context_is_restored);
    RUN(test_another_threads_per_thread_stream_is_not_ours);
    RUN(test_a_later_write_waits_for_a_read_on_another_stream);
    RUN(test_foreign_memory_is_held_until_the_work_has_run);
    RUN(test_memory_that_is_due_on_return_is_given_back_whatever_fails);
    RUN(test_release_does_not_call_the_driver);
    RUN(test_memory_being_freed_is_waited_for_when_there_is_no_other);
    RUN(test_any_one_failure_leaks_nothing_and_spoils_no_capture);
    RUN(test_a_capture_forks_and_joins_a_second_stream);
    RUN(test_threads_share_an_array_and_the_last_one_frees_it);
    fflush(stdout);
    RUN(test_a_forked_child_refuses_cuda_and_frees_nothing);
}
