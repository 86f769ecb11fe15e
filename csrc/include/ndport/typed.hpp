/* Calling operators from C++. */
#ifndef NDPORT_TYPED_HPP
#define NDPORT_TYPED_HPP

#include "boxing.hpp"

namespace ndp {

template <class Signature>
class TypedOp;

/* An operator. Copying one is free, and it stays valid for good. */
class Op {
  public:
    explicit Op(const ndp_op *op) : op_(op) {
        if (!op) detail::raise(NDP_VALUE_ERROR, "the operator is NULL");
    }

    /* "demo::scale" or "demo::scale.overload". Throws NDP_VALUE_ERROR if there is none. */
    explicit Op(const std::string &name) : op_(ndp_find_op(name.c_str())) {
        if (!ndp_runtime_) detail::raise(NDP_RUNTIME_ERROR, NDP_NOT_STARTED_);
        if (!op_) throw Error(NDP_VALUE_ERROR, "there is no operator named " + name);
    }

    /* For the C API. */
    const ndp_op *get() const { return op_; }

    /* Throws NDP_TYPE_ERROR unless `Signature`, such as `Tensor(TensorRef, double)`, has each of
       the schema's arguments and results. Keep what it returns: calls do not check that again. */
    template <class Signature>
    TypedOp<Signature> typed() const {
        return TypedOp<Signature>(op_);
    }

  private:
    const ndp_op *op_;
};

namespace detail {

__attribute__((noinline)) inline void check_caller(const ndp_op *op, const std::vector<Slot> &args,
                                                   const std::vector<Slot> &results) {
    const ndp_signature &signature = *ndp_op_signature(op);
    const SignatureCheck check(signature, "the C++ signature");
    check.count("takes", args.size(), size_t(signature.arg_count), "argument");
    check.count("returns", results.size(), size_t(signature.result_count), "result");
    for (size_t i = 0; i < args.size(); i++) check.argument(args[i], i);
    for (size_t i = 0; i < results.size(); i++) check.result(results[i], i);
}

/* The typed kernel, if the call is plain enough for the shortcut; else NULL. Once this is inlined
   the tags are constants, and what is left is a few loads for each tensor. */
template <class... Value>
NDP_INLINE_ const ndp_kernel *try_shortcut(const ndp_shortcut &shortcut, Value... values) {
    uint64_t unusual = 0, addresses = 0;
    uint16_t flags = 0;
    [[maybe_unused]] const auto inspect = [&](const ndp_value &value) {
        unusual |= value.tag == NDP_LIST || value.tag == NDP_DEVICE;
        if (value.tag != NDP_TENSOR) return;
        const DLTensor *tensor = ndp_array_tensor(value.as.tensor);
        const char *bytes = reinterpret_cast<const char *>(tensor);
        addresses |= reinterpret_cast<uintptr_t>(tensor->data);
        unusual |= bit_cast<uint64_t>(tensor->device) ^ bit_cast<uint64_t>(DLDevice{kDLCPU, 0});
        unusual |= *reinterpret_cast<const uint64_t *>(bytes + shortcut.keys_offset);
        flags |= *reinterpret_cast<const uint16_t *>(bytes + shortcut.flags_offset);
    };
    (inspect(values), ...);
    unusual |= addresses % 16 | uint16_t(flags & shortcut.flags) |
               unsigned(__atomic_load_n(shortcut.paused, __ATOMIC_RELAXED));
    if (__builtin_expect(unusual != 0, 0)) return nullptr;
    return __atomic_load_n(shortcut.kernel, __ATOMIC_ACQUIRE);
}

inline bool is_direct(const ndp_kernel *kernel) {
    return kernel && kernel->typed_id >> 48 == direct_id >> 48;
}

inline ndp_status enter(const ndp_kernel &kernel, const ndp_op *op, const ndp_value *args,
                        ndp_value *results, ndp_error *error) {
    return reinterpret_cast<DirectKernel>(kernel.typed)(kernel.context, op, args, results, error);
}

/* Any call: direct if it can be, and otherwise boxed. */
__attribute__((noinline)) inline ndp_status dispatch(const ndp_op *op, ndp_route route,
                                                     ndp_keyset keys, bool can_be_direct,
                                                     const ndp_value *args, int32_t arg_count,
                                                     ndp_value *results, int32_t result_count,
                                                     ndp_error *error) {
    const ndp_kernel *kernel =
        can_be_direct ? ndp_op_resolve(op, route, keys, args, nullptr) : nullptr;
    if (is_direct(kernel)) return enter(*kernel, op, args, results, error);
    return ndp_runtime_->call(op, route, keys, args, arg_count, results, result_count, error);
}

/* Inside a catch block: throws the error that a boxed call would have given. */
[[noreturn]] NDP_COLD_ inline void raise_caught(const ndp_op *op) {
    ndp_error error;
    raise(report_caught(ndp_op_signature(op)->name, &error), error.message);
}

/* How a plain kernel takes what a caller passes as T. */
template <class T>
using PlainParam =
    std::conditional_t<std::is_base_of_v<TensorRef, std::decay_t<T>>, TensorRef, std::decay_t<T>>;

struct ReleaseValues {
    ndp_value *values;
    int32_t count;
    ~ReleaseValues() {
        if (count) ndp_release_values(values, count);
    }
};

} // namespace detail

/* An operator with a C++ signature. A call that fails throws ndp::Error. */
template <class R, class... Args>
class TypedOp<R(Args...)> {
  public:
    NDP_INLINE_ R call(Args... args) const { return run(NDP_ROUTE_CALL, 0, args...); }

    /* Starts at `key`, whatever the arguments and the thread say. */
    NDP_INLINE_ R call_with_key(ndp_key key, Args... args) const {
        return run(NDP_ROUTE_WITH_KEY, key > 0 && key < 64 ? NDP_KEY_BIT(key) : 0, args...);
    }

    /* Uses exactly these keys: a layer passes its `call.keys_below()`. */
    NDP_INLINE_ R redispatch(ndp_keyset keys, Args... args) const {
        return run(NDP_ROUTE_REDISPATCH, keys, args...);
    }

  private:
    friend class Op;
    using Params = detail::Slots<std::tuple<Args...>>;
    using Results = detail::Results<R>;

    explicit TypedOp(const ndp_op *op) : op_(op), shortcut_(ndp_runtime_->shortcut(op)) {
        detail::check_caller(op, Params::list(), Results::list());
    }

    NDP_INLINE_ R run(ndp_route route, ndp_keyset keys,
                      const std::remove_reference_t<Args> &...args) const {
        const ndp_kernel *kernel = nullptr;
        if constexpr (!((Params::traits | Results::traits) & detail::NESTED))
            if (route == NDP_ROUTE_CALL)
                kernel =
                    detail::try_shortcut(shortcut_, detail::BoxOf<Args>::box(args, nullptr)...);
        if constexpr (detail::is_plain<R, detail::PlainParam<Args>...>)
            if (__builtin_expect(kernel && kernel->typed_id == plain_id_, 1))
                return run_plain(*kernel, args...);
        return run_values(kernel, route, keys, args...);
    }

    NDP_INLINE_ R run_plain(const ndp_kernel &kernel, detail::PlainParam<Args>... args) const {
        const auto function = reinterpret_cast<R (*)(detail::PlainParam<Args>...)>(
            static_cast<const detail::KernelContext *>(kernel.context)->plain);
        try {
            if constexpr (std::is_same_v<R, Tensor>) {
                Tensor result = function(args...);
                (void)result.dl_tensor(); /* throws if it is unset */
                return result;
            } else {
                return function(args...);
            }
        } catch (...) {
            detail::raise_caught(op_);
        }
    }

    /* `kernel` is NULL unless the shortcut found it. */
    NDP_INLINE_ R run_values(const ndp_kernel *kernel, ndp_route route, ndp_keyset keys,
                             const std::remove_reference_t<Args> &...args) const {
        [[maybe_unused]] detail::ArenaFor<Params::traits> arena;
        const ndp_value values[sizeof...(Args) + !sizeof...(Args)] = {
            detail::BoxOf<Args>::box(args, arena.get())...};
        ndp_value results[Results::count + 1];
        ndp_error error;
        const ndp_status status =
            detail::is_direct(kernel)
                ? detail::enter(*kernel, op_, values, results, &error)
                : detail::dispatch(op_, route, keys, !kernel && !(Results::traits & detail::NESTED),
                                   values, sizeof...(Args), results, Results::count, &error);
        if (status != NDP_OK) detail::raise(status, error.message);
        if constexpr (!std::is_void_v<R>)
            return take_results(results, std::make_index_sequence<Results::count>());
    }

    template <size_t... I>
    static R take_results(ndp_value *results, std::index_sequence<I...>) {
        using Tuple = typename detail::AsTuple<R>::type;
        const detail::ReleaseValues rest{results,
                                         Results::traits & detail::NESTED ? Results::count : 0};
        return R(detail::take<std::tuple_element_t<I, Tuple>>(results[I])...);
    }

    const ndp_op *op_;
    ndp_shortcut shortcut_;
    uint64_t plain_id_ = detail::plain_id();
};

} // namespace ndp

#endif
