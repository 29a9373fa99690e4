// One way in which a target computes a composite operation, usually a hand-written kernel. Each target lists
// its implementations, fastest first, and a node gets the first that accepts it.
#pragma once

#include <span>

#include "compiler/graph/operation.h"
#include "compiler/schedule/program.h"
#include "compiler/support/machine.h"

namespace ingot {

// What a kernel needs of an operand's layout.
struct Demand {
  std::optional<int> innermost_axis = {};  // This axis has stride 1.
  bool is_dense = false;                   // No gaps, with the other axes in row-major order.

  // Either may be null. They judge a view that exists; a copy is made as the fields above say.
  using Test = bool (*)(const Operand& view, DType type);
  Test only_if = nullptr;
  Test also_accepts = nullptr;

  bool operator==(const Demand&) const = default;
};

// What the scheduler must know of a kernel.
struct Contract {
  std::vector<Demand> operands = {};  // Those past the end are dense.
  std::vector<int> result_order =
      {};                         // The first result's axes in memory, outermost first; empty for row-major.
  bool writes_any_order = false;  // Then that one only suits the usual readers, and an output is row-major.
  bool takes_epilogue = false;    // It runs pointwise work on finished blocks of its first result.
  bool has_batch_axes = false;    // The axes before an operand's last two. One of size 1 gets stride 0.
  bool pairs_columns = false;     // Its epilogue may take both halves of the columns at once, as a gate does.
  bool takes_prologue = false;    // Its first operand is one row, which it may compute itself.

  Demand demand(size_t operand) const {
    return operand < operands.size() ? operands[operand] : Demand{.is_dense = true};
  }
};

// What an implementation may ask while it decides.
struct Selection {
  const Machines& machines;
  std::function<bool(Tensor)> is_static;  // Whether it depends only on weights, so that packing it is free.
  std::function<bool(Tensor first, int position)> is_read;  // Whether a composite's further result is.
  std::function<bool(Tensor)> is_last_composite;            // Then no later kernel cares how its result lies.
};

struct Declined {
  std::string_view why;  // A literal, for --verbose: "it has groups".
};
using Lowered = std::variant<Declined, Tensors>;

class Implementation {
 public:
  // `operation` is the name of the one that it computes.
  constexpr Implementation(std::string_view name, std::string_view operation)
      : name_(name), operation_(operation) {}
  Implementation(const Implementation&) = delete;
  Implementation& operator=(const Implementation&) = delete;
  virtual ~Implementation() = default;

  std::string_view name() const { return name_; }
  std::string_view operation() const { return operation_; }

  // Declines, or builds equal results: usually packed operands around a node from `call`. Any other
  // composite that it builds is offered to the list in turn.
  virtual Lowered lower(const Application& application, const Selection& selection) const = 0;

  virtual Contract contract(const Node& /*node*/) const { return {}; }

  // Set if the call can compute some lines of its result alone, with the same bits, as a link of a chain.
  virtual std::optional<LineWindow> line_window(const step::LibraryCall& /*call*/) const { return {}; }

  // As Operation::work, for the operands' lowered form.
  virtual Expr work(const Operation& operation, const std::vector<Shape>& operands,
                    const Shape& result) const {
    return operation.work(operands, result);
  }

 protected:
  // Appends a node that this implementation runs.
  Tensors call(Builder& builder, prim::Composite node, const Shape& shape, DType type) const;
  Tensors call_unchanged(const Application& application) const;

 private:
  std::string_view name_, operation_;
};

template <class Kind>
const Implementation& instance_of() {
  static const Kind instance;
  return instance;
}

using Implementations = std::span<const Implementation* const>;

// For a target's list, which names each descriptor's function once.
#define INGOT_DECLARE_KERNEL(name) const Implementation& name();
#define INGOT_LIST_KERNEL(name) &name(),

// Of a composite that has an implementation. Any other node has the defaults.
Contract contract_of(const Node& node);

// Gives an implementation to each composite, but for those that `find_exempt` marks by NodeId, if it is set.
// What none accepts is composed. `explain`, if set, gets a line on each choice.
void select_kernels(Graph& graph, Implementations list, const Machines& machines,
                    const std::function<std::vector<bool>(const Graph&)>& find_exempt = {},
                    const std::function<void(const std::string&)>& explain = {});

}  // namespace ingot
