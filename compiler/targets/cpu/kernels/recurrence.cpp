// All steps of a recurrent layer in one call.
#include "compiler/ops/composites/recurrence.h"

#include "compiler/graph/compose.h"
#include "compiler/passes/quantised/coding.h"
#include "compiler/targets/cpu/kernels/packing.h"

namespace ingot::codegen::cpu {
namespace {

// From [gates * width, width] to panels that run over (group of units, gate).
Tensor packed_by_unit(Tensor weight, int gates) {
  const Tensor panels = packed(reshape(weight, {gates, weight.size(1), weight.size(1)}));
  return stored(transpose(panels, 0, 1));
}

class RecurrentKernel final : public LibraryKernel {
 public:
  RecurrentKernel() : LibraryKernel("recurrent layer", RecurrentSteps::kind) {}

  Lowered lower(const Application& application, const Selection& selection) const override {
    constexpr int64_t narrowest = 8;
    const auto& steps = application.operation<RecurrentSteps>();
    if (application.result().dtype() != DType::f32) return Declined{"it is not in float32"};
    prim::Composite node = application.composite();
    for (size_t first = 0; first < node.operands.size(); first += steps.operands_per_pass()) {
      const Tensor weight = application.operand(first + RecurrentSteps::weight);
      if (weight.size(1).as_int().value_or(0) < narrowest)
        return Declined{"it has no fixed width of 8 or more"};
      if (selection.is_static(weight) && read_coding(transpose(weight, 0, 1)).bits != 32)
        return Declined{"its weights are narrow"};
      node.operands[first + RecurrentSteps::weight] = packed_by_unit(weight, gate_count(steps.cell())).id();
    }
    return call(application.builder(), node, application.result().shape(), DType::f32);
  }

  Contract contract(const Node& node) const override {
    std::vector<Demand> demands(whole_operands_of(node).size(), {.is_dense = true});
    for (size_t first = 0; first < demands.size();
         first += operation_of<RecurrentSteps>(node)->operands_per_pass())
      demands[first + RecurrentSteps::inputs] = {.innermost_axis = 2};
    return {.operands = demands};
  }

  Expr work(const Operation& /*operation*/, const std::vector<Shape>& operands,
            const Shape& result) const override {
    return approximate_count(joined(result, {operands[RecurrentSteps::inputs][2]}));
  }

  void emit(CallSource& source) const override {
    const step::LibraryCall& call = source.call();
    const auto& steps = call.operation<RecurrentSteps>();
    const bool has_memory = steps.cell() == Cell::lstm;
    std::vector<std::string> passes;
    for (size_t first = 0; first < call.operands.size(); first += steps.operands_per_pass()) {
      const auto address = [&](RecurrentSteps::Operand which) {
        return source.address(source.operand(first + which));
      };
      const Exprs& strides = source.operand(first + RecurrentSteps::inputs).strides;
      passes.push_back(designated({{"inputs", address(RecurrentSteps::inputs)},
                                   {"time_stride", source.scalar(strides[0])},
                                   {"row_stride", source.scalar(strides[1])},
                                   {"packed", address(RecurrentSteps::weight)},
                                   {"bias", address(RecurrentSteps::bias)},
                                   {"hidden", address(RecurrentSteps::hidden)},
                                   {"memory", has_memory ? address(RecurrentSteps::memory) : "nullptr"},
                                   {"is_backward", steps.is_backward(first) ? "true" : "false"}}));
    }
    source.invoke(library_header, "recur",
                  {{"cell", fmt::format("Cell({})", static_cast<int>(steps.cell()))},
                   {"passes", fmt::format("{{{}}}", listed(passes))},
                   {"pass_count", std::to_string(passes.size())},
                   {"time", source.scalar(call.result().sizes[0])},
                   {"batch", source.scalar(call.result().sizes[1])},
                   {"width", source.scalar(source.operand(RecurrentSteps::hidden).sizes[1])},
                   {"outputs", source.address(call.result())},
                   {"memory", has_memory ? source.address(call.results[1]) : "nullptr"}});
  }
};

}  // namespace

const Implementation& recurrent_kernel() { return instance_of<RecurrentKernel>(); }

}  // namespace ingot::codegen::cpu
