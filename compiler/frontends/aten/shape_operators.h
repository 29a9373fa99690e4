// The families of operators that make, move and select elements, and what they share.
#pragma once

#include "compiler/frontends/aten/promotion.h"
#include "compiler/frontends/aten/registry.h"
#include "compiler/support/error.h"

namespace ingot::aten {

void add_creation(Registry& registry);
void add_conversions(Registry& registry);
void add_views(Registry& registry);
void add_slicing(Registry& registry);
void add_joining(Registry& registry);
void add_rearranging(Registry& registry);
void add_padding(Registry& registry);
void add_indexing(Registry& registry);
void add_gather_scatter(Registry& registry);
void add_embeddings(Registry& registry);
void add_data_dependent(Registry& registry);
void add_sorting(Registry& registry);
void add_searching(Registry& registry);
void add_convolutions(Registry& registry);
void add_pooling(Registry& registry);
void add_interpolation(Registry& registry);
void add_grid_sampling(Registry& registry);
void add_detection(Registry& registry);
void add_norm_gradients(Registry& registry);

// Arguments.

constexpr int any_rank = std::numeric_limits<int>::max();

// Refuses a use that eager refuses whatever the sizes are.
void expect(bool condition, std::string_view problem);
void expect_rank(Tensor x, int lowest, int highest, std::string_view name);
void expect_indices(Tensor indices);

// Lists.

Exprs first_of(const Exprs& list, int count);
Exprs last_of(const Exprs& list, int count);
Expr entry_at(const Exprs& list, Expr position);  // For a position known only at run time.

// Sizes and subscripts.

void require_same_shape(Builder& builder, const Shape& a, const Shape& b, std::string_view what);

// `position` counted from the front, where a negative one counts from the back. It is not checked.
Expr from_front(Builder& builder, Expr position, Expr size);

// A computed or loaded integer as a subscript below `size`, for one that is in bounds by construction.
inline Expr trusted(Expr position, Expr size) { return subscript(position, size, Negative::refused); }

// Tensors.

Tensor zeros(Builder& builder, const Shape& shape, DType type);
Tensor iota(Builder& builder, Expr count);
Tensor flattened(Tensor x);
Tensor with_rank(Tensor x, int rank);  // Adds leading axes of size 1 until it has at least `rank`.

// `value` as eager assigns it to a tensor of `shape`: broadcast, after losing spare leading axes.
Tensor assigned_to(Tensor value, const Shape& shape);

// The element of a one-element tensor.
Expr only_element(Tensor x);

// Element `position` of `steps` values that run evenly from `start` to `end`, in the type of `start`.
Expr evenly_spaced(Expr start, Expr end, Expr steps, Expr position);

// `x`, stored with axis 1 innermost: one irregular position then serves a whole vector of channels.
Tensor channels_last(Tensor x);

// x[..., positions[...]] along the last axis, for positions that are in bounds by construction.
Tensor take_along_last(Tensor x, Tensor positions);

// x[..., positions, ...] along `axis`, likewise. The axes of `positions` take that axis's place.
Tensor take_at(Tensor x, int axis, Tensor positions, Negative negative = Negative::refused);

Tensor diagonal_of(Tensor x, int64_t offset, int row_axis, int column_axis);

// The weights of the four samples around a point that lies `fraction` past the second.
Exprs cubic_weights(Expr fraction);

}  // namespace ingot::aten
