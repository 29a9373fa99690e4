// What a tensor function asks of its arguments.
#pragma once

#include <limits>
#include <string_view>

#include "compiler/graph/builder.h"
#include "compiler/support/error.h"

namespace ingot {

constexpr int any_rank = std::numeric_limits<int>::max();

// These refuse a use that is wrong whatever the sizes are.
void expect(bool condition, std::string_view problem);
void expect_rank(Tensor x, int lowest, int highest, std::string_view name);
void expect_indices(Tensor indices);

// An axis that may count from the back, as one within [0, rank). Rank 0 accepts 0 and -1.
int wrap_axis(int64_t axis, int rank);

// These prove or guard each size.
void require_shape(Tensor x, const Shape& shape, std::string_view name);
void require_same_shape(Builder& builder, const Shape& a, const Shape& b, std::string_view what);

}  // namespace ingot
