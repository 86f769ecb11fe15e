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

NDP_COLD_ inline void check_caller(const ndp_op *op, const std::vector<Slot> &args,
                                   const std::vector<Slot> &results) {
    const ndp_signature &signature = *ndp_op_signature(op);
    const SignatureCheck check(signature, "the C++ signature");
    check.count("takes", args.size(), size_t(signature.arg_count), "argument");
    check.count("returns", results.size(), size_t(signature.result_count), "result");
    for (size_t i = 0; i < args.size(); i++) check.argument(args[i], i);
    for (size_t i = 0; i < results.size(); i++) check.result(results[i], i);
}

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
    R call(Args... args) const { return run(NDP_ROUTE_CALL, 0, args...); }

    /* Starts at `key`, whatever the arguments and the thread say. */
    R call_with_key(ndp_key key, Args... args) const {
        return run(NDP_ROUTE_WITH_KEY, key > 0 && key < 64 ? NDP_KEY_BIT(key) : 0, args...);
    }

    /* Uses exactly these keys: a layer passes its `call.keys_below()`. */
    R redispatch(ndp_keyset keys, Args... args) const {
        return run(NDP_ROUTE_REDISPATCH, keys, args...);
    }

  private:
    friend class Op;
    using Results = detail::Results<R>;

    explicit TypedOp(const ndp_op *op) : op_(op) {
        detail::check_caller(op, detail::Slots<std::tuple<Args...>>::list(), Results::list());
    }

    R run(ndp_route route, ndp_keyset keys, const std::remove_reference_t<Args> &...args) const {
        [[maybe_unused]] detail::Arena arena;
        const ndp_value values[sizeof...(Args) + !sizeof...(Args)] = {
            detail::BoxOf<Args>::box(args, arena)...};
        ndp_value results[Results::count + 1];
        ndp_error error;
        ndp_keyset below = 0;
        const ndp_kernel *kernel = nullptr;
        if constexpr (!(Results::traits & detail::NESTED))
            kernel = ndp_op_resolve(op_, route, keys, values, &below);

        ndp_status status;
        if (__builtin_expect(kernel && kernel->typed_id == detail::direct_kernel_id, 1)) {
            const auto direct = reinterpret_cast<detail::DirectKernel>(kernel->typed);
            status = direct(kernel->context, op_, below, values, results, &error);
        } else {
            status = ndp_runtime_->call(op_, route, keys, values, sizeof...(Args), results,
                                        Results::count, &error);
        }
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
};

} // namespace ndp

#endif
