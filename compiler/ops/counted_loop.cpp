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
  Builder& builder = initial.front().builder();
  const auto step_of = [&](const Tensors& carried) {
    return builder.item(carried.back(), "step", {.low = 0});
  };
  values.push_back(full(builder, {}, integer(0, DType::i64)));
  values = builder.loop(
      values, [&](const Tensors& carried) { return step_of(carried) < count; },
      [&](const Tensors& carried) {
        const Expr step = step_of(carried);
        Tensors next = body(step, Tensors(carried.begin(), carried.end() - 1));
        next.push_back(full(builder, {}, cast(step + 1, DType::i64)));
        return next;
      });
  values.pop_back();
  return values;
}

}  // namespace ingot
