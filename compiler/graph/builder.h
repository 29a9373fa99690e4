// Builds a graph, inferring shapes and turning each assumption into a proof or a guard.
#pragma once

#include <functional>
#include <map>

#include "compiler/expr/facts.h"
#include "compiler/graph/graph.h"

namespace ingot {

class Builder;

// A value in a graph under construction. Cheap to copy.
class Tensor {
 public:
  Tensor() = default;
  Tensor(Builder& builder, NodeId id) : builder_(&builder), id_(id) {}

  Builder& builder() const { return *builder_; }
  NodeId id() const { return id_; }
  const Node& node() const;
  const Shape& shape() const { return node().shape; }
  DType dtype() const { return node().dtype; }
  int rank() const { return static_cast<int>(shape().size()); }
  Expr size(int axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  Expr numel() const { return product(shape()); }

  // The element at `index`, which must be in bounds wherever it is read (see `when` and `checked_index`).
  Expr at(const Index& index) const;

 private:
  Builder* builder_ = nullptr;
  NodeId id_ = -1;
};

using Tensors = std::vector<Tensor>;
std::vector<NodeId> ids_of(const Tensors& tensors);

// The callbacks below run once, on symbolic axes. They build expressions, never tensors.
using Element = std::function<Expr(const Index&)>;
using Term = std::function<Expr(const Index& element, const Index& reduced)>;

struct Write {
  Index index;  // In bounds wherever `mask` holds.
  Expr value;
  Expr mask = boolean(true);
};

struct ScatterMode {
  std::optional<Reducer> combine = {};
  bool is_unique = false;  // Promises distinct indices, which lets the writes run in parallel.
};

class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph), scopes_(1) { scopes_.back().block = &graph.body; }

  Graph& graph() const { return graph_; }
  Tensor tensor(NodeId id) { return {*this, id}; }

  // New nodes, guards and errors are charged to this origin.
  void set_origin(std::shared_ptr<const Origin> origin) { origin_ = std::move(origin); }
  const std::shared_ptr<const Origin>& origin() const { return origin_; }

  // Assumptions.

  bool proves(Expr condition) const { return scopes_.back().facts.proves(condition); }
  Expr simplify(Expr expr) const { return scopes_.back().facts.simplify(expr); }

  // Proves `condition` or guards it. One that can never hold is a UserError, except inside a branch or loop.
  void require(Expr condition, Message why);

  // For a choice that must be made at compile time: the proved answer, or else the example's, which is then
  // guarded. Without an example (a size from data) the answer is `otherwise`, guarded too.
  bool decide(Expr condition, bool otherwise = false);

  // The value of a size that has to be static, by the same means. `what` names it in the error.
  int64_t require_static(Expr size, std::string_view what);

  // Requires equality, and returns the simpler of the two.
  Expr require_equal(Expr a, Expr b, std::string_view what);

  // `require` for data: see prim::Check. `shown` may be empty.
  void check(const Shape& domain, const Element& condition, const Element& shown, Message why);

  // Leaves.

  Tensor input(std::string name, DType type, Shape shape, Exprs sizes, bool is_scalar = false);
  Tensor constant(Bytes data, DType type, Shape shape, std::string name = {});
  Tensor state(Bytes initial, DType type, Shape shape, std::string name);

  // What tells one use of random numbers from all others: two int64 states, and a number within the program.
  struct Draw {
    Tensor seed, calls;
    int number;
  };
  Draw next_draw();
  int draw_count() const { return draws_.number; }

  // Primitives. A value of type `index` gives an int64 tensor. Sizes are required to be nonnegative.

  Tensor map(const Shape& shape, const Element& element);
  Tensor stored(Tensor x);  // A copy that is kept in memory in row-major order.

  // 16-bit floats accumulate in float32 and round once. Nothing to fold gives the reducer's identity.
  Tensor reduce(Reducer reducer, const Shape& shape, const Shape& extents, const Term& term);
  // The extents may differ by element, and even be loaded. They must not be negative.
  Tensor reduce_ragged(Reducer reducer, const Shape& shape, const std::function<Shape(const Index&)>& extents,
                       const Term& term);

  Tensor scatter(Tensor target, const Shape& domain, ScatterMode mode,
                 const std::function<Write(const Index&)>& write);

  // All its results. `shape` and `type` are the first one's. See compiler/ops/composites.
  Tensors composite(prim::Composite composite, const Shape& shape, DType type);

  // Host scalars. A value outside `range` fails the call, with `name` in the message.

  // The value of a one-element tensor, as `index`, float64 or boolean.
  Expr item(Tensor input, std::string name, Interval range = {}, Expr example = {});
  Expr bind(Expr value, std::string name, Interval range);

  // Control flow. Tensors and symbols made inside a callback are not valid after it, except as its results.

  using Branch = std::function<Tensors()>;
  Tensors cond(Expr condition, const Branch& then_branch, const Branch& else_branch);
  // The callbacks also get the number of turns so far.
  Tensors loop(const Tensors& initial, const std::function<Expr(Expr turn, const Tensors&)>& test,
               const std::function<Tensors(Expr turn, const Tensors&)>& body);

  // For passes: appends a node as it is, and builds into another block.
  Tensor append(Primitive primitive, Shape shape = {}, DType type = DType::boolean);
  void adopt(NodeId id);  // Appends a node that the graph has already.
  void build_into(Block& block, const std::function<void()>& build);

 private:
  struct Scope {
    Block* block = nullptr;
    Facts facts;
    std::map<std::vector<uint32_t>, NodeId> known;  // Equal computations are built once.
  };

  Shape checked_shape(const Shape& shape);
  Tensor append_once(std::vector<uint32_t> key, Primitive primitive, const Shape& shape, DType type);
  Tensor placeholder(Shape shape, DType type);

  Graph& graph_;
  std::deque<Scope> scopes_;
  Draw draws_{};
  std::shared_ptr<const Origin> origin_ = std::make_shared<const Origin>();
};

}  // namespace ingot
