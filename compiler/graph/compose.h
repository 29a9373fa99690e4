// Everyday tensor functions over the primitives. Axes are already within [0, rank).
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

using Axes = std::vector<int>;

Axes identity_order(size_t rank);

// Subscripts.

Expr flatten_index(const Index& index, const Shape& shape);  // Row-major.
Index unflatten_index(Expr flat, const Shape& shape);
Exprs dense_strides(const Shape& shape, const Axes& order);  // The outermost axis comes first.
Exprs dense_strides(const Shape& shape);
Exprs with(Exprs list, int position, Expr value);
Exprs without(Exprs list, int position);
Exprs inserted(Exprs list, int position, Expr value);
Exprs joined(Exprs first, const Exprs& second);

// Elementwise.

Tensor full(Builder& builder, const Shape& shape, Expr value);
Tensor cast(Tensor x, DType type);
Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b);
Tensor broadcast_to(Tensor x, const Shape& shape);

// Broadcasts the operands together and applies `function` to their elements.
Tensor elementwise(const Tensors& operands, const std::function<Expr(const Exprs&)>& function);
Tensor elementwise(Tensor x, const std::function<Expr(Expr)>& function);
Tensor elementwise(Tensor x, Tensor y, const std::function<Expr(Expr, Expr)>& function);

// These broadcast, and do not promote: both sides have one type.
Tensor operator+(Tensor x, Tensor y);
Tensor operator-(Tensor x, Tensor y);
Tensor operator*(Tensor x, Tensor y);
Tensor operator/(Tensor x, Tensor y);

// Views.

Tensor view(Tensor x, const Shape& shape, const std::function<Index(const Index&)>& source_index);
Tensor reshape(Tensor x, const Shape& shape);  // Requires equal element counts.
Tensor permute(Tensor x, const Axes& order);
Tensor transpose(Tensor x, int a, int b);
Tensor move_axis(Tensor x, int from, int to);
Tensor unsqueeze(Tensor x, int axis);
Tensor slice(Tensor x, int axis, Expr start, Expr length, Expr step = 1);  // The caller keeps it in bounds.
Tensor pick(Tensor x, int axis, Expr position);                            // Likewise; drops the axis.

// A copy of `x` that is kept in memory in row-major order.
Tensor stored(Tensor x);

// A guess at the axis along which `x` will be contiguous: the last, unless it comes from a convolution.
int likely_contiguous_axis(const Graph& graph, const Node& node);
int likely_contiguous_axis(Tensor x);

// What `x` is a chain of views of, or else `x`.
Tensor base_of(Tensor x);

// The subscripts in `base` of element `index` of `part`, if `part` is `base` or a chain of views of it.
std::optional<Index> index_in(Tensor base, Tensor part, const Index& index);

// `base` after `value` is written through `part`, a view of it without overlap that has `value`'s shape.
// Where `value` is itself a scatter into `part`, only the scattered elements are written.
Tensor write_through(Tensor base, Tensor part, Tensor value);

// Joining. Negative padding crops.

Tensor concatenate(const Tensors& parts, int axis);
Tensor pad(Tensor x, const Exprs& before, const Exprs& after, Expr fill);

// Subscripts from data.

enum class Negative : uint8_t { refused, wraps };

// Checks that every one of `indices` is valid for `size`. Use the result through `subscript`.
void check_indices(Tensor indices, Expr size, Negative negative);

// A loaded integer as a subscript below `size`. It is safe even when the check fails, which a device may
// report only later.
Expr subscript(Expr loaded, Expr size, Negative negative);

// Reductions. The result has the input's type.

enum class KeepDim : uint8_t { no, yes };
Tensor reduce(Reducer reducer, Tensor x, const Axes& axes, KeepDim keep);
Expr reduced_count(Tensor x, const Axes& axes);

// The row-major position among `axes` of the first maximum or minimum, or of the first NaN.
Tensor arg_reduce(Reducer reducer, Tensor x, const Axes& axes, KeepDim keep);

// The mean and the sum of squared deviations from it, in the compute type. Accurate far from zero.
struct Moments {
  Tensor mean;
  Tensor squared_deviations;
};
Moments moments(Tensor x, const Axes& axes, KeepDim keep);

// In the compute type. A row of only minus infinity gives NaN, or zeros where `empty_is_zero`.
Tensor softmax(Tensor x, int axis, bool empty_is_zero = false);

}  // namespace ingot
