#include "compiler/ops/composites/suppression.h"

#include "compiler/ops/formulas.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// Intersection over union of two columns of (x1, y1, x2, y2).
Expr overlap(Tensor boxes, Expr a, Expr b) {
  const auto edge = [&](Expr box, int row) { return boxes.at({row, box}); };
  const auto area = [&](Expr box) { return (edge(box, 2) - edge(box, 0)) * (edge(box, 3) - edge(box, 1)); };
  const auto shared = [&](int axis) {
    return max(min(edge(a, axis + 2), edge(b, axis + 2)) - max(edge(a, axis), edge(b, axis)), 0);
  };
  const Expr intersection = shared(0) * shared(1);
  return intersection / (area(a) + area(b) - intersection);
}

}  // namespace

// Each turn keeps the first box that is still alive, and kills the later ones that it overlaps.
Tensors Suppression::compose(const Application& application) const {
  Builder& builder = application.builder();
  const Tensor boxes = application.operand(0);
  const Expr count = boxes.size(1), threshold = application.composite().scalars[0];
  const Expr end = cast(count, DType::i64);

  const auto has_box = [&](Expr /*turn*/, const Tensors& state) {
    return builder.item(state[1], "next_box") < count;
  };
  const auto keep_box = [&](Expr /*turn*/, const Tensors& state) {
    const Expr best = trusted(state[1].at({}), count);
    const Tensor alive = builder.map({count}, [&](const Index& i) {
      return state[0].at(i) && !(i[0] > best && cast(overlap(boxes, best, i[0]), DType::f64) > threshold);
    });
    const Tensor next = builder.reduce(Reducer::min, {}, {count}, [&](const Index&, const Index& i) {
      return select(alive.at(i) && i[0] > best, cast(i[0], DType::i64), end);
    });
    return Tensors{alive, next};
  };
  const Tensors initial{full(builder, {count}, boolean(true)), zeros(builder, {}, DType::i64)};
  return {builder.loop(initial, has_box, keep_box).front()};
}

Tensor surviving_boxes(Tensor boxes, Expr most_overlap) {
  return boxes.builder().composite(
      {std::make_shared<Suppression>(), {boxes.id()}, {cast(most_overlap, DType::f64)}}, {boxes.size(1)},
      DType::boolean)[0];
}

}  // namespace ingot
