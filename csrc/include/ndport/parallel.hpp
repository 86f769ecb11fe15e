/* ndp::parallel_for: a loop on ndport's threads. */
#ifndef NDPORT_PARALLEL_HPP
#define NDPORT_PARALLEL_HPP

#include <atomic>
#include <exception>

#include "error.hpp"

namespace ndp {

/* Calls `body(begin, end)` as ndp_parallel_for does, from several threads at once. Rethrows the
   first exception that leaves it, and throws ndp::Error if `count` or `grain` is negative. */
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body &body) {
    struct Loop {
        const Body &body;
        std::atomic<bool> failed;
        std::exception_ptr thrown;
    } loop{body, {false}, nullptr};

    const ndp_range_fn run = [](void *context, int64_t begin, int64_t end, ndp_error *) -> int {
        Loop &self = *static_cast<Loop *>(context);
        try {
            self.body(begin, end);
            return NDP_OK;
        } catch (...) {
            /* A thread that is being ended: glibc aborts if its unwinding is stopped. */
            if (!std::current_exception()) throw;
            if (!self.failed.exchange(true)) self.thrown = std::current_exception();
            return NDP_RUNTIME_ERROR;
        }
    };
    ndp_error error;
    const ndp_status status = ndp_parallel_for(count, grain, run, &loop, &error);
    if (loop.thrown) std::rethrow_exception(loop.thrown);
    if (status != NDP_OK) detail::raise(status, error.message);
}

} // namespace ndp

#endif
