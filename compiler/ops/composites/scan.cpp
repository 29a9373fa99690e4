#include "compiler/ops/composites/scan.h"

#include <fmt/format.h>

#include "compiler/graph/compose.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/formulas.h"

namespace ingot {
namespace {

// No one shift keeps every prefix's exponentials in range, so this joins spans of doubling length instead.
Tensor row_log_sum_exp(Tensor x) {
  const Expr length = cast(max(x.size(-1), 1), DType::f64);
  const Expr rounds = cast(apply(Op::ceil, {apply(Op::log2, {length})}), DType::index);
  const auto join_spans = [&](Expr round, const Tensors& spans) {
    const Expr span =
        cast(apply(Op::shift_left, {integer(1, DType::i64), cast(round, DType::i64)}), DType::index);
    return Tensors{x.builder().map(x.shape(), [&](const Index& i) {
      const Expr earlier = spans[0].at(with(i, x.rank() - 1, relu(i.back() - span)));
      return choose(i.back() >= span, log_add_exp(earlier, spans[0].at(i)), spans[0].at(i));
    })};
  };
  return repeat_steps(rounds, {x}, join_spans)[0];
}

}  // namespace

std::string Scan::attributes() const {
  return fmt::format("{}{}, axis {}", is_logarithmic() ? "logarithmic " : "", name_of(reducer_), axis_);
}

Tensors Scan::compose(const Application& application) const {
  const Tensor input = application.operand(0);
  const int last = input.rank() - 1;
  if (axis_ == last) return is_logarithmic() ? Tensors{row_log_sum_exp(input)} : Tensors{};
  return {move_axis(scan(reducer_, move_axis(input, axis_, last), last, scale_), last, axis_)};
}

Tensors Scan::batched(const Application& /*one*/, const Tensors& operands) const {
  return {scan(reducer_, operands[0], axis_ + 1, scale_)};
}

Tensor scan(Reducer reducer, Tensor input, int axis, Scan::Scale scale) {
  if (input.rank() == 0 || input.size(axis).is(1)) return input;
  const auto operation = std::make_shared<Scan>(reducer_for(reducer, input.dtype()),
                                                axis < 0 ? axis + input.rank() : axis, scale);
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
