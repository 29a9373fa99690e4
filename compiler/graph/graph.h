// The tensor IR: pure values in order, with guards and checks among them. It knows nothing of PyTorch,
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

struct Block {
  std::vector<NodeId> nodes;
  std::vector<NodeId> results;
};

enum class Reducer : uint8_t { sum, product, min, max };  // NaN wins. On booleans max is "any", min "all".
Expr identity_of(Reducer reducer, DType type);
Expr combine(Reducer reducer, Expr a, Expr b);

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
  std::optional<Reducer> combine;  // Without one, the last write in row-major order stays (on the CPU).
  bool is_unique;                  // No two points have the same index.
};

// The inclusive running fold along the last axis.
struct Scan {
  NodeId input;
  Reducer reducer;
};

// The first positions (int64) of a stable sort along the last axis. NaN is the largest value.
struct ArgSort {
  NodeId input;
  bool is_descending;
};

// [batch..., rows, depth] x [batch..., depth, columns], accumulated in the compute type. With a
// `panel_width`, `right` is one matrix packed as [panels, depth, panel_width].
struct Matmul {
  NodeId left;
  NodeId right;
  int panel_width = 0;
  std::optional<NodeId> pairing = {};  // A Pairing of the packed `right`.
};

// The facts about one packed matrix that let some CPUs multiply with it faster; see kernels/cpu/packing.h.
struct Pairing {
  NodeId packed;
  int64_t depth;
  int64_t columns;
};

struct Window {
  std::vector<int64_t> stride;
  std::vector<int64_t> dilation;
  Exprs padding_before;
  Exprs padding_after;
};

// [batch, channels, space...] with [filters, channels / groups, window...].
struct Convolution {
  // The others name a CPU kernel, for two axes of space.
  enum class Method : uint8_t {
    given,
    packed,     // `weight` is [groups, panels, window..., channels / groups, panel]. `derived` may be its
                // Pairing.
    winograd,   // Likewise, and `derived` is [transformed elements, panels, channels, panel].
    depthwise,  // `weight` is [channels / groups, window..., channels].
  };
  NodeId input;
  NodeId weight;
  Window window;
  int64_t groups;
  Method method = Method::given;
  std::optional<NodeId> derived = {};
};

// softmax(scale * query . key + mask) . value on [batch, heads, positions, features]. Consecutive query
// heads share a key and value head. A query that may see no key gives zeros.
struct Attention {
  NodeId query;
  NodeId key;
  NodeId value;
  std::optional<NodeId> mask;  // [batch, heads, queries, keys]: boolean (true is visible) or additive.
  Expr scale;                  // float64
  bool is_causal;              // Query i sees keys 0 to i.
};

// A function that the library's host supplies. The value is all its results, side by side.
struct HostCall {
  enum class Kind : uint8_t { none, tensor, number, text, list };  // As the C ABI's INGOT_ARGUMENT_*.
  struct Argument {
    std::string name;
    Kind kind;
    int item_count = 0;  // Of a list. They follow it.
  };
  struct Result {
    DType dtype;
    int rank;
  };
  std::string name;
  std::vector<Argument> arguments = {};
  std::vector<Result> results = {};
  // One for each tensor, number and text. The last is int64: each result's offset in bytes, then its sizes.
  std::vector<NodeId> operands = {};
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
  Block test;
  Expr condition;  // Of the symbols that `test` binds.
  Block body;
  std::vector<NodeId> results;
};

}  // namespace prim

using Primitive = std::variant<prim::Input, prim::Constant, prim::State, prim::Map, prim::Reduce,
                               prim::Scatter, prim::Scan, prim::ArgSort, prim::Matmul, prim::Pairing,
                               prim::Convolution, prim::Attention, prim::HostCall, prim::Placeholder,
                               prim::Item, prim::Bind, prim::Guard, prim::Check, prim::Cond, prim::While>;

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
  bool is_scalar = false;  // A Python number, passed as a rank-0 host tensor.
};

struct GraphOutput {
  std::string name;
  NodeId node = -1;  // A tensor, or
  Expr scalar = {};  // a Python number.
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

  // The example's call: a tuple of its positional arguments and a dict of its keyword arguments.
  Tree positional, keywords{.kind = Tree::Kind::dict}, results;
  std::vector<std::string> argument_names;  // Of the positional and then the keyword arguments.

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

}  // namespace ingot
