#include "compiler/ops/composites/scan.h"

#include <fmt/format.h>

#include "compiler/graph/compose.h"

namespace ingot {

std::string Scan::attributes() const { return fmt::format("{}, axis {}", name_of(reducer_), axis_); }

Tensors Scan::compose(const Application& application) const {
  const Tensor input = application.operand(0);
  const int last = input.rank() - 1;
  if (axis_ == last) return {};
  return {move_axis(scan(reducer_, move_axis(input, axis_, last)), last, axis_)};
}

Tensors Scan::batched(const Application& /*one*/, const Tensors& operands) const {
  return {scan(reducer_, operands[0], axis_ + 1)};
}

Tensor scan(Reducer reducer, Tensor input, int axis) {
  if (input.rank() == 0 || input.size(axis).is(1)) return input;
  const auto operation =
      std::make_shared<Scan>(reducer_for(reducer, input.dtype()), axis < 0 ? axis + input.rank() : axis);
  return input.builder().composite({operation, {input.id()}}, input.shape(), input.dtype())[0];
}

Tensor true_positions(Tensor mask) {
  Builder& builder = mask.builder();
  const Tensor flat = reshape(mask, {mask.numel()});
  const Tensor ones = cast(flat, DType::i64);
  const Expr count =
      builder.item(reduce(Reducer::sum, ones, {0}, KeepDim::no), builder.origin()->node + ".count",
                   {0, std::max<int64_t>(flat.numel().range().high, 2)});
  builder.require(count <= flat.numel(), {"{} of {} elements were selected", {count, flat.numel()}});
  return builder.composite({std::make_shared<TruePositions>(), {flat.id()}}, {count}, DType::i64)[0];
}

}  // namespace ingot
