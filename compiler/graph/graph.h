// The tensor IR: pure values in order, with guards and checks among them. It knows nothing of front ends,
// memory or devices.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/expr/expr.h"
#include "compiler/support/bytes.h"

namespace ingot {

class Operation;       // graph/operation.h
class Implementation;  // schedule/implementation.h
struct Costs;          // support/machine.h
extern const Costs typical_costs;

using NodeId = int;  // Also the `source` of a load in a node's expressions.
using Shape = Exprs;
using Index = Exprs;

// Where a node comes from.
struct Origin {
  std::string operation;  // "layer_norm": kernels are named after these.
  std::string source;     // "model.py:38: x = self.norm(x)", or empty.
  std::string module;     // "encoder.layer.0.norm", or empty.
  std::string node;       // The exported graph's name for the value.
};

// Text for a failed call. Each "{}" takes the next value.
struct Message {
  std::string text;
  Exprs values = {};
};
std::string to_string(const Message& message);               // With the values as formulas.
Message with_source(Message message, const Origin* origin);  // Adds the source line, if there is one.

// The axes that a node's expressions use for `shape`: axis(first_level + i, shape[i]), or 0 for size 1.
Index axes_of(const Shape& shape, int first_level = 0);

struct TensorType {
  Shape shape;
  DType dtype;
};

// The bytes of `count` elements that lie side by side.
Expr storage_bytes(Expr count, DType type);

// How a cache lies among the others of its state: see passes/paged_caches.cpp.
struct Paging {
  int axis;  // Of its positions.
  Exprs strides;
};

struct Block {
  std::vector<NodeId> nodes;
  std::vector<NodeId> results;
};

enum class Reducer : uint8_t { sum, product, min, max };  // NaN wins. On booleans max is "any", min "all".
Expr identity_of(Reducer reducer, DType type);
Expr combine(Reducer reducer, Expr a, Expr b);
Reducer reducer_for(Reducer reducer, DType type);  // The sum of booleans is max, and their product min.
std::string_view name_of(Reducer reducer);

namespace prim {

struct Input {
  int position;
};

// Dense row-major data. With `keys`, the names of an external weight in the state dict, the data is only an
// example, and nothing may depend on it.
struct Constant {
  Bytes data;
  std::string name;
  std::vector<std::string> keys = {};
  // Instead of `data`: its offset among the prepared weights.
  std::optional<uint64_t> prepared_at = {};
};

// A buffer that calls change, as it is when the call begins. Its first value is like a Constant.
struct State {
  Bytes initial;
  std::string name;
  std::vector<std::string> keys = {};
  std::optional<uint64_t> prepared_at = {};
  std::optional<Paging> paging = {};  // Else it is dense.
};

// Each element is `value` at axes_of(shape). This is every elementwise operation, view, gather, padding,
// concatenation and iota.
struct Map {
  Expr value;
  // Never recomputed in its readers: its point is the order of its elements in memory.
  bool is_stored = false;
};

// Each element folds `value` over axes_of(extents, rank). The extents may depend on the element's axes.
struct Reduce {
  Reducer reducer;
  Shape extents;
  Expr value;
};

// `target`, with `value` put at `index` for each point of axes_of(domain) where `mask` holds.
struct Scatter {
  NodeId target;
  Shape domain;
  Index index;
  Expr value;
  Expr mask;
  std::optional<Reducer> combine;  // Without one, which of several writes stays is the target's choice.
  bool is_unique;                  // No two points have the same index.
};

// An operation that a target may have a kernel for, such as a matrix product. The node is its first result.
struct Composite {
  std::shared_ptr<const Operation> operation;
  std::vector<NodeId> operands;
  Exprs scalars = {};  // Attributes that the host computes.
  std::vector<TensorType> further_results = {};
  // The kernel chosen for it. The operands then have the form that this kernel takes, which may be packed.
  const Implementation* implementation = nullptr;
};

// A composite's result after the first, which is at position 0.
struct Result {
  NodeId composite;
  int position;
};

// A tensor that a Cond or While defines. It is in no block.
struct Placeholder {};

// The rest have no tensor value.

// Binds `symbol` to the element of a rank-0 tensor.
struct Item {
  NodeId input;
  Expr symbol;
};

// Binds `symbol` to a host expression.
struct Bind {
  Expr symbol;
  Expr value;
};

// Fails the call unless a host condition holds.
struct Guard {
  Expr condition;
  Message message;
};

// Fails the call unless `condition` holds at each point of axes_of(domain). The message's first "{}" takes
// `shown`, an integer, from a failing point; without `shown` it takes only its own values.
struct Check {
  Shape domain;
  Expr condition;
  Expr shown;
  Message message;
  bool follows_undo = false;  // It runs after all writes, which have changed nothing if it fails.
};

// Blocks may read any tensor defined before them. Where the branches' sizes differ, the result's size is a
// symbol that each branch binds.
struct Cond {
  Expr condition;
  Block then_block;
  Block else_block;
  std::vector<NodeId> results;
};

struct While {
  std::vector<NodeId> initial;
  std::vector<NodeId> carried;  // What `test` and `body` read; `body` gives their next values.
  Expr turn;                    // A symbol for the turns so far, which the host counts.
  Block test;
  Expr condition;  // Of `turn` and the symbols that `test` binds.
  Block body;
  std::vector<NodeId> results;
};

}  // namespace prim

using Primitive = std::variant<prim::Input, prim::Constant, prim::State, prim::Map, prim::Reduce,
                               prim::Scatter, prim::Composite, prim::Result, prim::Placeholder, prim::Item,
                               prim::Bind, prim::Guard, prim::Check, prim::Cond, prim::While>;

struct Node {
  Primitive primitive;
  Shape shape;
  DType dtype = DType::boolean;
  std::shared_ptr<const Origin> origin;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&primitive);
  }
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(primitive);
  }
};

struct GraphInput {
  std::string name;
  NodeId node;
  Exprs sizes;  // A symbol for each axis, bound to the caller's size. Guards tie them to the node's shape.
  bool is_scalar = false;   // A Python number, passed as a rank-0 host tensor.
  bool is_complex = false;  // The node then has one more axis, for the two parts.
};

struct GraphOutput {
  std::string name;
  NodeId node = -1;         // A tensor, or
  Expr scalar = {};         // a Python number.
  bool is_complex = false;  // As for an input.
};

// After the call, the Input or State `target` holds `value`.
struct Mutation {
  NodeId target;
  NodeId value;
};

// How the flat inputs or outputs nest in the module's arguments or results.
struct Tree {
  enum class Kind : uint8_t { leaf, constant, tuple, list, dict };
  Kind kind = Kind::tuple;
  int position = 0;                    // Of a leaf.
  std::string json = {};               // Of a constant: its value.
  std::vector<std::string> keys = {};  // Of a dict, each as JSON.
  std::vector<Tree> children = {};
};

struct Graph {
  std::deque<Node> nodes;  // By NodeId; references stay valid as it grows.
  Block body;
  std::vector<GraphInput> inputs;
  std::vector<GraphOutput> outputs;
  std::vector<Mutation> mutations;
  Expr paged_positions = 0;  // About how many a call writes, in caches that are paged.

  // The example's call: a tuple of its positional arguments and a dict of its keyword arguments.
  Tree positional, keywords{.kind = Tree::Kind::dict}, results;
  std::vector<std::string> argument_names;  // Of the positional and then the keyword arguments.

  const Costs* costs = &typical_costs;  // Of the machine that it is built for.

  const Node& operator[](NodeId id) const { return nodes[id]; }
};

// Every expression that a node holds, except its shape.
Exprs expressions_of(const Node& node);

// Replaces each of them.
void transform_expressions(Node& node, const std::function<Expr(Expr)>& transform);

// The tensors that a node takes whole, rather than through loads. A block's results count for its owner.
std::vector<NodeId> whole_operands_of(const Node& node);
std::vector<NodeId*> whole_operands_of(Node& node);

// All tensors that a node reads, each once, apart from what its blocks' own nodes read.
std::vector<NodeId> operands_of(const Node& node);

std::vector<const Block*> blocks_of(const Node& node);
std::vector<Block*> blocks_of(Node& node);

// The nodes of a block and of the blocks inside it, each owner after its blocks' nodes.
std::vector<NodeId> all_nodes(const Graph& graph, const Block& block);

// A Map that only rearranges another tensor: its value is one unmasked load with computed subscripts.
bool is_view(const Node& node);

std::string to_string(const Graph& graph);

// Throws an InternalError that names `stage` unless the graph is well formed.
void verify(const Graph& graph, std::string_view stage);

}  // namespace ingot
