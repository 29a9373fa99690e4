#include "compiler/ops/composites/scan.h"

#include "compiler/graph/compose.h"

namespace ingot {

Tensors Scan::batched(const Application& /*one*/, const Tensors& operands) const {
  return {scan(reducer_, operands[0])};
}

Tensor scan(Reducer reducer, Tensor input) {
  if (input.rank() == 0 || input.size(-1).is(1)) return input;
  const auto operation = std::make_shared<Scan>(reducer_for(reducer, input.dtype()));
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
  const Tensor seen = scan(Reducer::sum, ones);
  const Tensor blank = full(builder, {count}, integer(0, DType::i64));
  return builder.scatter(blank, flat.shape(), {.is_unique = true}, [&](const Index& i) {
    return Write{{cast(seen.at(i), DType::index) - 1}, cast(i[0], DType::i64), flat.at(i)};
  });
}

}  // namespace ingot
