#include "compiler/targets/attention/score_space.h"

#include <algorithm>

#include "compiler/graph/compose.h"

namespace ingot::codegen {

bool ScoreSpace::reads_matrix(Expr value) const {
  return std::ranges::any_of(collect(value, Op::load), [&](Expr read) { return varies_with_both(read); });
}

// It counts from the first key's distance to the last query.
Expr ScoreSpace::distance_axis() const { return axis(key + 1, max(shape_[query] + shape_[key] - 1, 0)); }

Expr ScoreSpace::at_distance(Expr value) const {
  return substitute(value, Exprs{axes_[key]}, Exprs{distance_axis() + axes_[query] - (shape_[query] - 1)});
}

bool ScoreSpace::is_relative(Expr value) const {
  return varies_with_both(value) && !varies(at_distance(value), query);
}

Tensor ScoreSpace::stored(Expr value) const {
  Shape sizes = shape_;
  for (const Axis each : {batch, head, query, key}) {
    if (!varies(value, each)) sizes[each] = 1;
  }
  return builder_.map(sizes, [&](const Index& i) { return substitute(value, axes_, i); });
}

Expr ScoreSpace::element_of(Tensor compact) const {
  Index index = axes_;
  for (int i = 0; i < compact.rank(); ++i) {
    if (compact.size(i).is(1)) index[i] = 0;
  }
  return compact.at(index);
}

Expr ScoreSpace::tabulated(Expr relative) const {
  const Index axes{axes_[batch], axes_[head], distance_axis()};
  const Shape sizes{varies(relative, batch) ? shape_[batch] : 1, varies(relative, head) ? shape_[head] : 1,
                    distance_axis().extent()};
  const Tensor table = ingot::stored(
      builder_.map(sizes, [&](const Index& i) { return substitute(at_distance(relative), axes, i); }));
  return table.at({sizes[batch].is(1) ? 0 : axes_[batch], sizes[head].is(1) ? 0 : axes_[head],
                   axes_[key] - axes_[query] + shape_[query] - 1});
}

}  // namespace ingot::codegen
