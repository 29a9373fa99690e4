// Tracing takes dynamic sizes to be 2 or more. It so holds a size such as min(2, n) to be constant, and
// records no guard for it, although a smaller input makes it shorter.
#pragma once

#include "compiler/frontends/aten/registry.h"
#include "compiler/frontends/pt2/file/exported.h"

namespace ingot::pt2 {

// `size` is ingot's own formula for what the file has as `recorded`.
bool is_short_size(const Recorded& recorded, Expr size);

// Where a short size is 1, eager broadcasts it. But the model may have read it as a number, which is bare in
// the file: the other size in `d * w[:len(d)]` would have been 1 too. This tells where that cannot be.
class ShortSizes {
 public:
  // For an input whose shape was settled before tracing began.
  void note_input(const Argument& input);

  // Gives the short sizes that the call may stretch.
  Exprs note_call(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op);

  // For a short size of the latest call's result.
  void note_size(std::string_view tensor, const Recorded& recorded, Expr size);

 private:
  using Time = size_t;  // Counts calls.
  static constexpr Time untrusted = std::numeric_limits<Time>::max();

  struct History {
    Time shaped_at = untrusted;  // The last call at which a bare number may have entered the shape.
    Exprs short_sizes;
  };

  History of_arguments(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op);

  Time now_ = 0;
  std::unordered_map<std::string_view, History> tensors_;
  std::map<Expr, Time, ExprOrder> readable_since_;  // For a symbol, when a short size first had it.
};

}  // namespace ingot::pt2
