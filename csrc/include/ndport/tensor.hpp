/* Tensors for C++: borrowed and owning handles of any dtype, and views of one dtype and rank. */
#ifndef NDPORT_TENSOR_HPP
#define NDPORT_TENSOR_HPP

#include <vector>

#include "dtype.hpp"

namespace ndp {

/* Elements of type T along N strided axes. It borrows the memory but holds its own shape and
   strides, so it can be passed by value to a CUDA kernel. Indices and axes are not checked. */
template <class T, int N>
class View {
    static_assert(N >= 0 && N <= NDP_MAX_DIMS, "a rank is between 0 and 64");

  public:
    NDP_HOST_DEVICE View(T *first, const int64_t *extents, const int64_t *steps) : data_(first) {
        for (int axis = 0; axis < N; axis++) {
            shape_[axis] = extents[axis];
            strides_[axis] = steps[axis];
        }
    }

    template <class U, std::enable_if_t<std::is_same_v<const U, T>, int> = 0>
    NDP_HOST_DEVICE View(const View<U, N> &other)
        : View(other.data_, other.shape_, other.strides_) {}

    NDP_HOST_DEVICE T *data() const { return data_; }

    /* A negative axis counts from the end. Strides count elements. */
    NDP_HOST_DEVICE int64_t shape(int axis) const { return shape_[axis < 0 ? axis + N : axis]; }
    NDP_HOST_DEVICE int64_t stride(int axis) const { return strides_[axis < 0 ? axis + N : axis]; }

    NDP_HOST_DEVICE int64_t size() const {
        uint64_t count = 1; /* unsigned, as the other extents of an empty tensor may overflow */
        for (int axis = 0; axis < N; axis++) count *= uint64_t(shape_[axis]);
        return int64_t(count);
    }

    template <class... Index>
    NDP_HOST_DEVICE T &operator()(Index... index) const {
        static_assert(sizeof...(Index) == N, "give one index for each axis");
        static_assert((std::is_integral_v<Index> && ...), "an index is an integer");
        const int64_t indices[] = {int64_t(index)..., 0};
        int64_t offset = 0;
        for (int axis = 0; axis < N; axis++) offset += indices[axis] * strides_[axis];
        return data_[offset];
    }

  private:
    template <class, int>
    friend class View;

    T *data_;
    int64_t shape_[N ? N : 1] = {}, strides_[N ? N : 1] = {};
};

namespace detail {

[[noreturn]] NDP_COLD_ inline void refuse_rank(int got, int expected) {
    throw Error(NDP_VALUE_ERROR,
                "expected rank " + std::to_string(expected) + ", got rank " + std::to_string(got));
}

[[noreturn]] NDP_COLD_ inline void refuse_axis(int axis, int ndim) {
    throw Error(NDP_INDEX_ERROR, "axis " + std::to_string(axis) + " is out of range for rank " +
                                     std::to_string(ndim));
}

} // namespace detail

/* A borrowed tensor to read. A kernel's arguments are valid until it returns. */
class TensorRef {
  public:
    explicit TensorRef(ndp_array *borrowed) : array_(borrowed) {}

    /* For the C API. Still borrowed. */
    ndp_array *array() const { return array_; }

    const DLTensor &dl_tensor() const { return *ndp_array_tensor(present()); }
    DLDataType dtype() const { return dl_tensor().dtype; }
    DLDevice device() const { return dl_tensor().device; }
    int ndim() const { return dl_tensor().ndim; }

    /* A negative axis counts from the end, and one out of range throws. Strides count elements. */
    int64_t shape(int axis) const { return dl_tensor().shape[checked(axis)]; }
    int64_t stride(int axis) const { return dl_tensor().strides[checked(axis)]; }

    std::vector<int64_t> shape() const {
        return std::vector<int64_t>(dl_tensor().shape, dl_tensor().shape + ndim());
    }

    int64_t size() const {
        uint64_t count = 1;
        for (int axis = 0; axis < ndim(); axis++) count *= uint64_t(dl_tensor().shape[axis]);
        return int64_t(count);
    }

    /* In C order. Axes of size 1 may have any stride, and an empty tensor is contiguous. */
    bool is_contiguous() const {
        if (size() == 0) return true;
        int64_t dense = 1;
        for (int axis = ndim() - 1; axis >= 0; dense *= shape(axis--))
            if (shape(axis) != 1 && stride(axis) != dense) return false;
        return true;
    }

    /* The first element. Throws NDP_TYPE_ERROR unless the elements are T. */
    template <class T>
    const T *data() const {
        return first<T>();
    }

    /* Also throws NDP_VALUE_ERROR unless the rank is N. */
    template <class T, int N>
    View<const T, N> view() const {
        return view_of<const T, N>();
    }

    /* How many rows there are: the product of every extent but the last. */
    int64_t rows() const {
        uint64_t count = 1;
        for (int axis = 0; axis < ndim() - 1; axis++) count *= uint64_t(dl_tensor().shape[axis]);
        return int64_t(count);
    }

    /* The first element of a row, counted in C order, for any rank and strides. Throws as data()
       does; the index is not checked. */
    template <class T>
    const T *row(int64_t index) const {
        return first<T>() + row_offset(index);
    }

  protected:
    ndp_array *present() const {
        if (!array_) detail::raise(NDP_VALUE_ERROR, "the tensor is unset, or was moved from");
        return array_;
    }

    template <class T>
    T *first() const {
        if (!dtype_is<T>(dtype())) detail::refuse_dtype(dtype(), {dtype_of<T>()});
        return reinterpret_cast<T *>(static_cast<char *>(dl_tensor().data) +
                                     dl_tensor().byte_offset);
    }

    template <class T, int N>
    View<T, N> view_of() const {
        T *const elements = first<T>();
        if (ndim() != N) detail::refuse_rank(ndim(), N);
        return {elements, dl_tensor().shape, dl_tensor().strides};
    }

    int64_t row_offset(int64_t index) const {
        const DLTensor &tensor = dl_tensor();
        int64_t offset = 0;
        for (int axis = tensor.ndim - 2; axis > 0 && index; index /= tensor.shape[axis--])
            offset += index % tensor.shape[axis] * tensor.strides[axis];
        return index ? offset + index * tensor.strides[0] : offset;
    }

    ndp_array *array_;

  private:
    int checked(int axis) const {
        if (axis < -ndim() || axis >= ndim()) detail::refuse_axis(axis, ndim());
        return axis < 0 ? axis + ndim() : axis;
    }
};

/* A borrowed tensor to write: a `Tensor(a!)` argument, or a result. */
class MutableTensorRef : public TensorRef {
  public:
    using TensorRef::TensorRef;

    template <class T>
    T *data() const {
        return first<T>();
    }

    template <class T, int N>
    View<T, N> view() const {
        return view_of<T, N>();
    }

    template <class T>
    T *row(int64_t index) const {
        return first<T>() + row_offset(index);
    }
};

/* A counted reference to a tensor: what kernels and calls return. Copies share the memory. */
class Tensor : public MutableTensorRef {
  public:
    /* Unset: using it throws, until another is assigned to it. */
    Tensor() : MutableTensorRef(nullptr) {}

    /* Keeps a borrowed tensor past its call. That does not make a read-only one writable. */
    explicit Tensor(TensorRef borrowed) : Tensor() {
        ndp_error error;
        if (!borrowed.array()) return;
        if (ndp_keep_array(borrowed.array(), &array_, &error))
            detail::raise(error.status, error.message);
    }

    /* Takes over a reference from the C API. */
    static Tensor adopt(ndp_array *owned) {
        Tensor tensor;
        tensor.array_ = owned;
        return tensor;
    }

    /* Uninitialised, in C order. Device memory comes from the framework that made the call. */
    static Tensor empty(std::initializer_list<int64_t> extents, DLDataType element,
                        DLDevice place = {kDLCPU, 0}) {
        return make(extents.size(), extents.begin(), element, place);
    }

    static Tensor empty(const std::vector<int64_t> &extents, DLDataType element,
                        DLDevice place = {kDLCPU, 0}) {
        return make(extents.size(), extents.data(), element, place);
    }

    /* Hands the reference to the C API, and leaves this tensor unset. */
    ndp_array *release() { return std::exchange(array_, nullptr); }

    Tensor(const Tensor &other) : Tensor(TensorRef(other.array_)) {}
    Tensor(Tensor &&other) noexcept : MutableTensorRef(other.release()) {}

    Tensor &operator=(Tensor other) noexcept {
        std::swap(array_, other.array_);
        return *this;
    }

    ~Tensor() {
        if (array_) ndp_drop_array(array_);
    }

  private:
    static Tensor make(size_t rank, const int64_t *extents, DLDataType element, DLDevice place) {
        Tensor tensor;
        ndp_error error;
        if (ndp_new_array(rank > INT32_MAX ? INT32_MAX : int32_t(rank), extents, element, place,
                          &tensor.array_, &error))
            detail::raise(error.status, error.message);
        return tensor;
    }
};

} // namespace ndp

#endif
