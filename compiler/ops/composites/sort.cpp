#include "compiler/ops/composites/sort.h"

#include "compiler/graph/compose.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

SortedRows append_sort(prim::Composite node, Tensor input, Expr keep) {
  const Shape shape = with(input.shape(), input.rank() - 1, keep);
  node.further_results = {{shape, DType::i64}};
  const Tensors results = input.builder().composite(std::move(node), shape, input.dtype());
  return {results[0], results[1]};
}

}  // namespace

std::string Sort::attributes() const {
  const char* const only[] = {"", ", only values", ", only positions"};
  return std::string(is_descending_ ? "descending" : "ascending") + only[static_cast<int>(results_)];
}

Tensors Sort::batched(const Application& one, const Tensors& operands) const {
  const SortedRows rows = one.optional_operand(ranks)
                              ? select_ranks(operands[input], operands[ranks], one.composite().scalars[0])
                              : sort_rows(operands[input], is_descending_, one.result().size(-1));
  return {rows.values, rows.positions};
}

SortedRows sort_rows(Tensor input, bool is_descending, Expr keep) {
  INGOT_ASSERT(input.rank() > 0);
  input.builder().require(keep >= 0 && keep <= input.size(-1),
                          {"cannot take {} of {} sorted elements", {keep, input.size(-1)}});
  return append_sort({std::make_shared<Sort>(is_descending), {input.id()}}, input, keep);
}

SortedRows select_ranks(Tensor input, Tensor ranks, Expr limit) {
  INGOT_ASSERT(input.rank() > 0 && ranks.rank() == input.rank() && ranks.dtype() == DType::i64);
  return append_sort({std::make_shared<Sort>(false), {input.id(), ranks.id()}, {limit}}, input, 1);
}

}  // namespace ingot
