// Kernels that show how their parallel loops ran.
#include <pthread.h>

#include <chrono>
#include <ndport/kernel.hpp>
#include <thread>

// A loop of two items. The caller's waits up to `seconds` for another thread to take the other.
template <class Body>
static void on_a_helper(double seconds, const Body &body) {
    const auto caller = std::this_thread::get_id();
    const auto until = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    std::atomic<bool> helped{false};
    ndp::parallel_for(2, 1, [&](int64_t begin, int64_t end) {
        if (std::this_thread::get_id() != caller) {
            if (!helped.exchange(true)) body();
            return;
        }
        while (end - begin == 1 && !helped && std::chrono::steady_clock::now() < until)
            std::this_thread::yield();
    });
}

static std::string helper_name(double seconds) {
    char name[16] = "";
    on_a_helper(seconds, [&] { pthread_getname_np(pthread_self(), name, sizeof name); });
    return name;
}

struct Custom {
    int64_t value;
};

static int64_t catch_custom(int64_t value) {
    try {
        on_a_helper(60, [&] { throw Custom{value}; });
    } catch (const Custom &caught) {
        return caught.value;
    }
    return -1;
}

static void throw_on_a_helper() {
    on_a_helper(60, [] { throw std::out_of_range("from a helper"); });
}

static int throw_in_a_c_body(ndp_call *call) {
    const ndp_range_fn body = [](void *, int64_t, int64_t, ndp_error *) -> ndp_status {
        throw std::overflow_error("from a C body");
    };
    return ndp_parallel_for(100, 1, body, nullptr, call->error);
}

static void doubled(ndp::View<const float, 2> x, int64_t grain, ndp::View<float, 2> y) {
    ndp::parallel_for(x.shape(0), grain, [&](int64_t first_row, int64_t last_row) {
        ndp::parallel_for(x.shape(1), grain, [&](int64_t begin, int64_t end) {
            for (int64_t i = first_row; i < last_row; i++)
                for (int64_t j = begin; j < end; j++) y(i, j) = 2 * x(i, j);
        });
    });
}

// Calls an operator on a helper, which keeps the threads taken until it returns.
static void call_on_a_helper(std::string name) {
    on_a_helper(60, [&] {
        ndp::Op(name.c_str())
            .typed<void(ndp::TensorRef)>()
            .call(ndp::Tensor::empty({1}, ndp::dtype_of<float>()));
    });
}

NDP_LIBRARY(loops, lib) {
    ndp_def(lib, "helper_name(float seconds=60) -> str");
    ndp::impl(lib, "helper_name", NDP_KEY_ANY, helper_name);
    ndp_def(lib, "catch_custom(int value) -> int");
    ndp::impl(lib, "catch_custom", NDP_KEY_ANY, catch_custom);
    ndp_def(lib, "throw_on_a_helper() -> ()");
    ndp::impl(lib, "throw_on_a_helper", NDP_KEY_ANY, throw_on_a_helper);
    ndp_def(lib, "throw_in_a_c_body() -> ()");
    ndp_impl(lib, "throw_in_a_c_body", NDP_KEY_ANY, throw_in_a_c_body);
    ndp_def(lib, "doubled(Tensor{float32 [m, n]} x, int grain=1) -> Tensor{float32 [m, n]}");
    ndp::impl(lib, "doubled", NDP_KEY_CPU, doubled);
    ndp_def(lib, "call_on_a_helper(str name) -> ()");
    ndp::impl(lib, "call_on_a_helper", NDP_KEY_ANY, call_on_a_helper);
}
