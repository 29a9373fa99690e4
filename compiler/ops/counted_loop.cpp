// A loop with a known number of steps.
#include "compiler/ops/counted_loop.h"

#include "compiler/graph/compose.h"

namespace ingot {

bool is_unrolled(Expr count) {
  constexpr int64_t most_unrolled = 4;
  return count.is_constant() && count.range().high <= most_unrolled;
}

Tensors repeat_steps(Expr count, const Tensors& initial,
                     const std::function<Tensors(Expr step, const Tensors&)>& body) {
  Tensors values = initial;
  if (is_unrolled(count)) {
    for (int64_t step = 0; step < count.range().high; ++step) values = body(step, values);
    return values;
  }
  return initial.front().builder().loop(
      initial, [&](Expr step, const Tensors&) { return step < count; }, body);
}

}  // namespace ingot
