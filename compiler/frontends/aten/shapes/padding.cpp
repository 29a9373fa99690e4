// Padding with a constant, or with the tensor's own elements.
#include "compiler/ops/shapes/padding.h"

#include "compiler/frontends/aten/shape_operators.h"

namespace ingot::aten {
namespace {

// `pairs` starts at the last axis.
Margins margins_of(Tensor x, const Exprs& pairs) {
  expect(pairs.size() % 2 == 0 && std::ssize(pairs) / 2 <= x.rank(),
         "padding must be a pair of sizes for each of the last dimensions");
  const Exprs none(x.rank(), Expr(0));
  Margins margins{none, none};
  for (size_t at = 0; at < pairs.size() / 2; ++at) {
    margins.before[x.rank() - 1 - at] = x.builder().simplify(pairs[2 * at]);
    margins.after[x.rank() - 1 - at] = x.builder().simplify(pairs[2 * at + 1]);
  }
  return margins;
}

Tensor pad_by_mode(const Call& call, std::string_view mode) {
  const Tensor x = call.tensor("self");
  const Margins margins = margins_of(x, call.sizes(call.has("pad") ? "pad" : "padding"));
  if (mode == "constant") return pad_constant(x, margins, call.has("value") ? call.scalar("value") : 0);
  if (mode == "reflect") return pad_with_itself(x, margins, Border::reflect);
  if (mode == "replicate") return pad_with_itself(x, margins, Border::replicate);
  if (mode == "circular") return pad_with_itself(x, margins, Border::circular);
  throw UserError("unknown padding mode '{}'", mode);
}

Function padding(std::string_view mode) {
  return [mode](const Call& call) { return pad_by_mode(call, mode); };
}

}  // namespace

void add_padding(Registry& registry) {
  registry.add("pad(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None) -> Tensor",
               [](const Call& call) { return pad_by_mode(call, call.string("mode")); });
  registry.add("constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor", padding("constant"));
  registry.add("_pad_circular(Tensor self, SymInt[] pad) -> Tensor", padding("circular"));
  for (const int rank : {1, 2, 3}) {
    const std::string rest =
        fmt::format("_pad{}d(Tensor self, SymInt[{}] padding) -> Tensor", rank, 2 * rank);
    registry.add("reflection" + rest, padding("reflect"));
    registry.add("replication" + rest, padding("replicate"));
  }
}

}  // namespace ingot::aten
