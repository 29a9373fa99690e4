// A loop with a known number of steps.
#include "compiler/ops/counted_loop.h"

#include "compiler/graph/compose.h"

namespace ingot {

Tensors repeat_steps(Expr count, const Tensors& initial,
                     const std::function<Tensors(Expr step, const Tensors&)>& body) {
  constexpr int64_t most_unrolled = 4;
  Tensors values = initial;
  if (const auto known = count.as_int(); known && *known <= most_unrolled) {
    for (int64_t step = 0; step < *known; ++step) values = body(step, values);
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
