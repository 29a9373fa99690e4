#include "compiler/targets/cpu/kernels/skipped_zeros.h"

#include <algorithm>

#include "compiler/ops/formulas.h"
#include "compiler/ops/tensors.h"

namespace ingot::codegen::cpu {
namespace {

enum Operand : uint8_t { left, weights, most_density };

// A guess, which decides only whether the kernel looks for zeros.
class RectifierSearch {
 public:
  explicit RectifierSearch(const Graph& graph) : graph_(graph) {}

  bool finds_one_in(NodeId id) {
    if (const auto* map = graph_[id].as<prim::Map>()) return finds_one_in(map->value);
    const auto* pool = graph_[id].as<prim::Reduce>();
    return pool != nullptr && pool->reducer == Reducer::max && finds_one_in(pool->value);
  }

 private:
  bool finds_one_in(Expr value) {
    if (--allowance_ < 0 || !is_float(value.dtype())) return false;
    const auto in_any = [&] {
      return std::ranges::any_of(value.operands(), [&](Expr part) { return finds_one_in(part); });
    };
    switch (value.op()) {
      case Op::load: return finds_one_in(value.source());
      case Op::max:
        return is_rectifier(value.operand(0), value.operand(1)) ||
               is_rectifier(value.operand(1), value.operand(0)) || in_any();
      case Op::min:
      case Op::mul:
      case Op::cast:
      case Op::select: return in_any();
      default: return false;
    }
  }

  // A hard sigmoid shifts its input first, and is seldom zero.
  static bool is_rectifier(Expr input, Expr floor) {
    const bool adds = input.op() == Op::add || input.op() == Op::fma;
    return floor.as_float() == 0.0 && !(adds && std::ranges::any_of(input.operands(), &Expr::is_constant));
  }

  const Graph& graph_;
  int allowance_ = 200;
};

}  // namespace

void offer_to_skip_zeros(Builder& builder, prim::Composite& node, Expr depth, Expr columns,
                         const Costs& costs) {
  constexpr int64_t least_side = 64;
  if (costs.sparse_percent == 0 || !(depth >= least_side && columns >= least_side).is_true() ||
      !RectifierSearch(builder.graph()).finds_one_in(node.operands[left]))
    return;
  // Zero times a weight that is not finite is NaN.
  const Tensor packed = builder.tensor(node.operands[weights]);
  const Tensor largest = reduce(Reducer::max, elementwise(packed, [](Expr weight) { return abs(weight); }),
                                identity_order(packed.rank()), KeepDim::no);
  node.operands.push_back(
      stored(elementwise(largest, [&](Expr size) {
        return choose(is_finite(size), real(static_cast<double>(costs.sparse_percent) / 100, DType::f32), 0);
      })).id());
}

std::string most_density_text(CallSource& source) {
  if (source.call().operands.size() <= most_density) return "0";
  return fmt::format("*({})", source.address(source.operand(most_density)));
}

}  // namespace ingot::codegen::cpu
