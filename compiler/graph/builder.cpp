// The builder's assumptions, leaves, host scalars and control flow.
#include "compiler/graph/builder.h"

#include <algorithm>

#include "compiler/graph/compose.h"
#include "compiler/graph/requirements.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

size_t complexity(Expr expr) {
  size_t parts = 0;
  visit(expr, [&](Expr part) { parts += part.is_constant() ? 0 : 1; });
  return parts;
}

void require_same_kind(const Tensors& a, const Tensors& b, std::string_view what) {
  const auto is_alike = [](Tensor x, Tensor y) { return x.dtype() == y.dtype() && x.rank() == y.rank(); };
  if (!std::ranges::equal(a, b, is_alike)) throw UserError("{} differ in number, type or rank", what);
}

}  // namespace

std::vector<NodeId> ids_of(const Tensors& tensors) {
  std::vector<NodeId> ids;
  for (const Tensor tensor : tensors) ids.push_back(tensor.id());
  return ids;
}

const Node& Tensor::node() const { return builder_->graph()[id_]; }

Expr Tensor::at(const Index& index) const {
  if (index.size() != shape().size()) {
    throw UserError("expected a tensor of rank {}, but it has rank {}", index.size(), rank());
  }
  Index subscripts = index;
  for (int i = 0; i < rank(); ++i) {
    if (size(i).is(1)) subscripts[i] = 0;
  }
  return load(id_, dtype(), subscripts);
}

void Builder::require(Expr condition, Message why) {
  INGOT_ASSERT(!condition.has_axis() && !condition.has_load());
  condition = simplify(condition);
  if (condition.is_true()) return;
  if (condition.is_false() && scopes_.size() == 1) throw UserError("{}", to_string(why));
  append(prim::Guard{condition, std::move(why)});
  scopes_.back().facts.assume(condition);
}

bool Builder::decide(Expr condition, bool otherwise) {
  condition = simplify(condition);
  if (condition.is_constant()) return condition.is_true();
  const Expr example = at_example(condition);
  const bool answer = example.is_null() ? otherwise : example.is_true();
  const Expr assumed = answer ? condition : !condition;
  require(assumed, with_symbols("the model is compiled for " + to_string(assumed), condition));
  return answer;
}

int64_t Builder::require_static(Expr size, std::string_view what) {
  const Expr example = at_example(simplify(size));
  const auto value = example.is_null() ? std::nullopt : example.as_int();
  if (!value) throw UserError("{} must be known at compile time, but it depends on data", what);
  require(size == example, {fmt::format("{} is {{}} but must be {}, as at export", what, *value), {size}});
  return *value;
}

Expr Builder::require_equal(Expr a, Expr b, std::string_view what) {
  if (same(a, b)) return a;
  require(a == b, {fmt::format("{} must be equal, but are {{}} and {{}}", what), {a, b}});
  a = simplify(a);
  b = simplify(b);
  return std::pair(complexity(a), a.id()) < std::pair(complexity(b), b.id()) ? a : b;
}

Tensor Builder::input(std::string name, DType type, Shape shape, Exprs sizes, bool is_scalar) {
  const Tensor result = append(prim::Input{static_cast<int>(graph_.inputs.size())}, std::move(shape), type);
  graph_.inputs.push_back({std::move(name), result.id(), std::move(sizes), is_scalar});
  return result;
}

Tensor Builder::constant(Bytes data, DType type, Shape shape, std::string name) {
  INGOT_ASSERT(storage_bytes(product(shape), type).is(static_cast<int64_t>(data.size())));
  return append(prim::Constant{std::move(data), std::move(name)}, std::move(shape), type);
}

Tensor Builder::state(Bytes initial, DType type, Shape shape, std::string name) {
  INGOT_ASSERT(storage_bytes(product(shape), type).is(static_cast<int64_t>(initial.size())));
  return append(prim::State{std::move(initial), std::move(name)}, std::move(shape), type);
}

Builder::Draw Builder::next_draw() {
  if (draws_.number == 0) {
    build_into(graph_.body, [&] {
      const Bytes zero(std::string(sizeof(int64_t), '\0'));
      draws_ = {state(zero, DType::i64, {}, "random:seed"), state(zero, DType::i64, {}, "random:calls"), 0};
      graph_.mutations.push_back(
          {draws_.calls.id(), elementwise(draws_.calls, [](Expr calls) { return calls + 1; }).id()});
    });
  }
  ++draws_.number;
  return draws_;
}

Expr Builder::item(Tensor input, std::string name, Interval range, Expr example) {
  require(input.numel() == 1,
          {"only a tensor of one element is a number, but this one has {}", {input.numel()}});
  const DType held = is_float(input.dtype())     ? DType::f64
                     : is_integer(input.dtype()) ? DType::i64
                                                 : DType::boolean;
  const DType type = held == DType::i64 ? DType::index : held;
  const Tensor element = map({}, [&](const Index&) { return input.at(Index(input.rank(), 0)); });
  const Expr result = symbol(std::move(name), type, range, example);
  append(prim::Item{element.id(), result});
  return result;
}

Expr Builder::bind(Expr value, std::string name, Interval range) {
  const Expr result = symbol(std::move(name), value.dtype(), range, at_example(value));
  append(prim::Bind{result, value});
  return result;
}

Tensors Builder::cond(Expr condition, const Branch& then_branch, const Branch& else_branch) {
  condition = simplify(condition);
  if (condition.is_constant()) return condition.is_true() ? then_branch() : else_branch();
  const auto origin = origin_;
  const auto build_branch = [&](Block& block, Expr known, const Branch& branch) {
    Tensors results;
    build_into(block, [&] {
      scopes_.back().facts.assume(known);
      results = branch();
    });
    block.results = ids_of(results);
    return results;
  };
  prim::Cond cond{.condition = condition, .then_block = {}, .else_block = {}, .results = {}};
  const Tensors yes = build_branch(cond.then_block, condition, then_branch);
  const Tensors no = build_branch(cond.else_block, !condition, else_branch);
  origin_ = origin;
  require_same_kind(yes, no, "the results of the two branches");

  Tensors results;
  for (size_t i = 0; i < yes.size(); ++i) {
    Shape shape = yes[i].shape();
    for (int d = 0; d < yes[i].rank(); ++d) {
      if (same(shape[d], no[i].size(d))) continue;
      shape[d] = symbol(fmt::format("{}.{}.{}", origin->node, i, d), DType::index, {.low = 0});
    }
    results.push_back(placeholder(std::move(shape), yes[i].dtype()));
  }
  cond.results = ids_of(results);
  append(std::move(cond));
  return results;
}

Tensors Builder::loop(const Tensors& initial, const std::function<Expr(Expr, const Tensors&)>& test,
                      const std::function<Tensors(Expr, const Tensors&)>& body) {
  const auto origin = origin_;
  const auto placeholders = [&] {
    Tensors all;
    for (const Tensor each : initial) all.push_back(placeholder(each.shape(), each.dtype()));
    return all;
  };
  const Tensors carried = placeholders();
  const int earlier_draws = draw_count();
  prim::While loop;
  loop.turn = symbol("turn", DType::index, {.low = 0});
  build_into(loop.test, [&] { loop.condition = test(loop.turn, carried); });
  build_into(loop.body, [&] {
    const Tensors next = body(loop.turn, carried);
    origin_ = origin;
    require_same_kind(carried, next, "the values that a loop takes and gives");
    for (size_t i = 0; i < next.size(); ++i) {
      for (int d = 0; d < next[i].rank(); ++d) {
        require_equal(carried[i].size(d), next[i].size(d), "the sizes that a loop takes and gives");
      }
      loop.body.results.push_back(view(next[i], carried[i].shape(), std::identity()).id());
    }
  });
  if (draw_count() != earlier_draws) throw UserError("drawing random numbers inside a loop is not supported");
  Tensors results = placeholders();
  loop.initial = ids_of(initial);
  loop.carried = ids_of(carried);
  loop.results = ids_of(results);
  append(std::move(loop));
  return results;
}

Tensor Builder::append(Primitive primitive, Shape shape, DType type) {
  const Tensor result = placeholder(std::move(shape), type);
  graph_.nodes.back().primitive = std::move(primitive);
  scopes_.back().block->nodes.push_back(result.id());
  return result;
}

void Builder::adopt(NodeId id) {
  scopes_.back().block->nodes.push_back(id);
  if (const auto* guard = graph_[id].as<prim::Guard>()) scopes_.back().facts.assume(guard->condition);
}

void Builder::build_into(Block& block, const std::function<void()>& build) {
  scopes_.push_back({.block = &block, .facts = scopes_.back().facts, .known = {}});
  try {
    build();
  } catch (...) {
    scopes_.pop_back();
    throw;
  }
  scopes_.pop_back();
}

Tensor Builder::placeholder(Shape shape, DType type) {
  graph_.nodes.push_back({prim::Placeholder{}, std::move(shape), type, origin_});
  return tensor(static_cast<NodeId>(graph_.nodes.size() - 1));
}

}  // namespace ingot
