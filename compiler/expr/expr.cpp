// Interning, leaves and accessors.
#include "compiler/expr/expr.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <unordered_set>

#include "compiler/expr/interval.h"
#include "compiler/expr/node.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

struct Identity {
  size_t operator()(const ExprNode* node) const {
    size_t hash = static_cast<size_t>(node->op) << 8 | static_cast<size_t>(node->dtype);
    const auto mix = [&](size_t value) { hash = std::rotl((hash ^ value) * 0x9e3779b97f4a7c15U, 29); };
    mix(node->payload);
    for (const Expr operand : node->operands) mix(operand.id());
    if (!node->attached.is_null()) mix(node->attached.id());
    return hash;
  }
  bool operator()(const ExprNode* a, const ExprNode* b) const {
    return a->op == b->op && a->dtype == b->dtype && a->payload == b->payload &&
           same(a->attached, b->attached) && same(a->operands, b->operands);
  }
};

struct Table {
  std::deque<ExprNode> nodes;
  std::unordered_set<const ExprNode*, Identity, Identity> index;
};

Table& table() {
  static auto* const instance = new Table;  // Never freed: that would only slow the exit.
  return *instance;
}

}  // namespace

Expr intern(ExprNode node) {
  Table& all = table();
  if (const auto found = all.index.find(&node); found != all.index.end()) return Expr(*found);
  // Every walk over an expression recurses.
  constexpr int deepest = 20'000;
  for (const Expr operand : node.operands)
    node.depth = std::max<uint16_t>(node.depth, operand.node()->depth + 1);
  if (node.depth > deepest) throw UserError("an expression nests deeper than {} levels", deepest);
  node.id = static_cast<uint32_t>(all.nodes.size());
  node.has_axis = node.op == Op::axis || std::ranges::any_of(node.operands, &Expr::has_axis);
  node.has_load = node.op == Op::load || std::ranges::any_of(node.operands, &Expr::has_load);
  const ExprNode* stored = &all.nodes.emplace_back(std::move(node));
  all.index.insert(stored);
  return Expr(stored);
}

Expr make(Op op, DType type, Exprs operands) {
  if (op != Op::bit_cast && std::ranges::all_of(operands, &Expr::is_constant)) return fold(op, operands);
  const Interval range = range_of(op, type, operands);
  if (range.low == range.high) return integer(range.low, type);
  return intern({.op = op, .dtype = type, .operands = std::move(operands), .range = range});
}

Expr Expr::index_constant(int64_t value) { return integer(value, DType::index); }

Op Expr::op() const { return node_->op; }
DType Expr::dtype() const { return node_->dtype; }
std::span<const Expr> Expr::operands() const { return node_->operands; }
Interval Expr::range() const { return node_->range; }
uint32_t Expr::id() const { return node_->id; }
bool Expr::has_axis() const { return node_->has_axis; }
bool Expr::has_load() const { return node_->has_load; }
const std::string& Expr::name() const { return node_->name; }
Expr Expr::example() const { return node_->attached; }
int Expr::level() const { return static_cast<int>(node_->payload); }
Expr Expr::extent() const { return node_->attached; }
int Expr::source() const { return static_cast<int>(node_->payload); }
Expr Expr::mask() const { return operand(0); }
std::span<const Expr> Expr::subscripts() const { return operands().subspan(1); }

std::optional<int64_t> Expr::as_int() const {
  if (!is_constant() || is_float(dtype())) return std::nullopt;
  return node_->payload;
}

std::optional<double> Expr::as_float() const {
  if (!is_constant()) return std::nullopt;
  if (is_float(dtype())) return std::bit_cast<double>(node_->payload);
  if (dtype() == DType::u64) return static_cast<double>(static_cast<uint64_t>(node_->payload));
  return static_cast<double>(node_->payload);
}

bool same(std::span<const Expr> a, std::span<const Expr> b) {
  return std::ranges::equal(a, b, [](Expr x, Expr y) { return same(x, y); });
}

Expr boolean(bool value) { return integer(value ? 1 : 0, DType::boolean); }

Expr lowest_value(DType type) {
  if (is_float(type)) return real(-std::numeric_limits<double>::infinity(), type);
  return integer(is_unsigned(type) ? 0 : range_of(type).low, type);
}

Expr highest_value(DType type) {
  if (is_float(type)) return real(std::numeric_limits<double>::infinity(), type);
  return integer(is_unsigned(type) ? -1 : range_of(type).high, type);
}

Expr symbol(std::string name, DType type, Interval range, Expr example) {
  return intern({.op = Op::symbol,
                 .dtype = type,
                 .payload = static_cast<int64_t>(table().nodes.size()),
                 .attached = example,
                 .name = std::move(name),
                 .range = type == DType::index ? range : range_of(type)});
}

Expr axis(int level, Expr extent) {
  INGOT_ASSERT(extent.dtype() == DType::index);
  // No loop gets further than this, and the bound shows that modest arithmetic on a counter cannot wrap.
  constexpr int64_t longest_loop = int64_t{1} << 52;
  const int64_t most = std::min(extent.range().high, longest_loop);
  if (most <= 1) return 0;
  return intern({.op = Op::axis, .payload = level, .attached = extent, .range = {0, most - 1}});
}

Expr load(int source, DType type, std::span<const Expr> subscripts, Expr mask) {
  INGOT_ASSERT(mask.dtype() == DType::boolean && type != DType::index);
  if (mask.is_false()) return integer(0, type);
  Exprs operands{mask};
  for (const Expr subscript : subscripts) {
    INGOT_ASSERT(subscript.dtype() == DType::index);
    operands.push_back(subscript);
  }
  return intern({.op = Op::load,
                 .dtype = type,
                 .payload = source,
                 .operands = std::move(operands),
                 .range = range_of(type)});
}

Expr when(Expr condition, Expr a, Expr b) {
  return select(condition, mask_loads(a, condition), mask_loads(b, !condition));
}

Expr product(std::span<const Expr> sizes) {
  Expr result = 1;
  for (const Expr size : sizes) result = result * size;
  return result;
}

}  // namespace ingot
