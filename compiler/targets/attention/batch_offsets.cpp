#include "compiler/targets/attention/batch_offsets.h"

#include "compiler/expr/index_algebra.h"
#include "compiler/graph/compose.h"

namespace ingot::codegen {
namespace {

struct Shifted {
  Tensor view, offsets;
};

// The view must be one that the scheduler never copies, since only with the offsets does it reach the data.
std::optional<Shifted> as_shifted(Tensor x, int64_t alignment) {
  Builder& builder = x.builder();
  const Tensor base = base_of(x);
  const auto* gather = base.node().as<prim::Map>();
  const Index axes = axes_of(x.shape());
  const auto index = index_in(base, x, axes);
  if (gather == nullptr || !index || gather->value.op() != Op::load || !gather->value.mask().is_true())
    return std::nullopt;
  const Tensor memory = builder.tensor(gather->value.source());
  if (memory.rank() != 1 || !(memory.node().is<prim::State>() || memory.node().is<prim::Scatter>()))
    return std::nullopt;

  const Expr place = recombine(substitute(gather->value.subscripts()[0], axes_of(base.shape()), *index));
  const Expr start = substitute(place, without(axes, 0), Index(3, 0));
  if (!(start % alignment).is(0)) return std::nullopt;
  Expr within = axes[3];
  for (const Expr axis : {axes[1], axes[2]}) {
    const Expr stride = axis.is_constant() ? Expr(0) : stride_along(place, axis);
    if (stride.is_null() || stride.as_int().value_or(-1) < 0 || !(stride % alignment).is(0))
      return std::nullopt;
    within = within + axis * stride;
  }
  if (!same(start + within, place)) return std::nullopt;
  return Shifted{
      builder.map(x.shape(), [&](const Index& i) { return memory.at({substitute(within, axes, i)}); }),
      stored(builder.map({x.size(0)}, [&](const Index& i) { return substitute(start, Index{axes[0]}, i); }))};
}

}  // namespace

prim::Composite with_batch_offsets(AttentionProblem problem, int64_t alignment) {
  const auto key = as_shifted(problem.key, alignment), value = as_shifted(problem.value, alignment);
  if (!key || !value) return problem.composite();
  problem.key = key->view;
  problem.value = value->view;
  prim::Composite node = problem.composite();
  node.operands.insert(node.operands.end(), {key->offsets.id(), value->offsets.id()});
  return node;
}

}  // namespace ingot::codegen
