// Lists of axes and of sizes, and positions along an axis.
#include "compiler/ops/subscripts.h"

#include <algorithm>
#include <numeric>

#include "compiler/support/error.h"

namespace ingot {

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Exprs first_of(const Exprs& list, int count) {
  INGOT_ASSERT(count >= 0 && count <= std::ssize(list));
  return {list.begin(), list.begin() + count};
}

Exprs last_of(const Exprs& list, int count) {
  INGOT_ASSERT(count >= 0 && count <= std::ssize(list));
  return {list.end() - count, list.end()};
}

Expr entry_at(const Exprs& list, Expr position) {
  if (list.empty()) return 0;
  Expr entry = list.back();
  for (size_t at = list.size() - 1; at-- > 0;) entry = select(position == at, list[at], entry);
  return entry;
}

Expr from_front(Builder& builder, Expr position, Expr size) {
  return builder.simplify(select(position < 0, position + size, position));
}

}  // namespace ingot
