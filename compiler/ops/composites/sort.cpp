#include "compiler/ops/composites/sort.h"

#include "compiler/graph/compose.h"
#include "compiler/support/error.h"

namespace ingot {

Tensors ArgSort::batched(const Application& one, const Tensors& operands) const {
  return {argsort(operands[0], is_descending_, one.result().size(-1))};
}

Tensor argsort(Tensor input, bool is_descending, Expr keep) {
  INGOT_ASSERT(input.rank() > 0);
  Builder& builder = input.builder();
  builder.require(keep >= 0 && keep <= input.size(-1),
                  {"cannot take {} of {} sorted elements", {keep, input.size(-1)}});
  return builder.composite({std::make_shared<ArgSort>(is_descending), {input.id()}},
                           with(input.shape(), input.rank() - 1, keep), DType::i64)[0];
}

}  // namespace ingot
