// Reading and writing at positions that tensors give. A bad position fails the call.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

// One place in a tensor for each point of `domain`.
struct Places {
  Shape domain;
  std::function<Index(const Index&)> locate;
  bool is_unique = false;
};

// The points of `index` must exist in `x`, along every axis but `except`.
void require_covers(Tensor x, Tensor index, int except = -1);

// Each element of `index` names its own position along `axis`, a whole slice along it, or a row-major
// position.
Places element_places(Tensor x, int axis, Tensor index, Negative negative);
Places slice_places(Tensor x, int axis, Tensor index, Negative negative);
Places flat_places(Tensor x, Tensor index);

Tensor read_at(Tensor x, const Places& places);

// What to write at each point of the domain.
Element everywhere(Expr value);
Element elements_of(Tensor x);

Tensor write_at(Tensor x, const Places& places, const Element& value, std::optional<Reducer> combine = {});

struct Folding {
  Reducer reducer;
  bool averages = false;        // Divides each sum by its number of terms.
  bool includes_target = true;  // The old value of a written element is one of the terms.
  bool rounds_once = false;     // Else 16-bit floats round after each term.
};

Tensor fold_at(Tensor x, const Places& places, const Element& value, const Folding& folding);

// Zeros with `space` as their last sizes, and each of `x` at the position in that space that `indices` gives.
Tensor unpool(Tensor x, Tensor indices, const Shape& space, std::optional<Reducer> combine = {});

}  // namespace ingot
