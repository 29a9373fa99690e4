// All steps of a recurrent layer in one launch (kernels/cuda/recurrent).
#include "compiler/ops/composites/recurrence.h"

#include "compiler/graph/compose.h"
#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/kernels/fragments.h"
#include "compiler/targets/cuda/routines.h"
#include "kernels/cuda/recurrent/problem.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;
using ingot::cuda::recurrent_gates;
using ingot::cuda::recurrent_units;

Expr padded(Expr width) { return ceil_div(width, recurrent_units) * recurrent_units; }

bool is_narrow(Expr width) { return width.range().high <= ingot::cuda::widest_narrow_recurrence; }

// From [gates * width, ...] to [padded width * 4, ...], with the gates of a unit side by side.
Tensor by_unit(Tensor x, Expr width) {
  return x.builder().map(with(x.shape(), 0, padded(width) * recurrent_gates), [&](const Index& i) {
    const Expr unit = i[0] / recurrent_gates, place = i[0] % recurrent_gates * width + unit;
    return when(unit < width && place < x.size(0), x.at(with(i, 0, place)), real(0, x.dtype()));
  });
}

class PersistentRecurrence final : public LibraryKernel {
 public:
  PersistentRecurrence() : LibraryKernel("persistent recurrence", RecurrentSteps::kind) {}

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    constexpr int64_t widest =
        2048;  // Each block reads the whole state, which a GEMM for each step does not.
    const std::vector<Pass> passes = application.operation<RecurrentSteps>().passes(application);
    const Tensor outputs = application.result();
    const DType type = outputs.dtype();
    const Expr width = passes[0].weight.size(1);
    if (compute_type(type) != DType::f32) return Declined{"it does not compute in float32"};
    if (!width.is_constant() || width.is(0) || width.range().high > widest)
      return Declined{"it has no fixed width of up to 2048"};

    prim::Composite node = application.composite();
    node.operands.clear();
    for (const Pass& pass : passes) {
      const Tensor weight = by_unit(pass.weight, width);
      Tensors operands{pass.inputs,
                       stored(is_narrow(width) ? transpose(weight, 0, 1)
                                               : as_fragments(unsqueeze(weight, 0), recurrent_gates)),
                       by_unit(cast(pass.bias.value(), DType::f32), width),
                       pad(pass.state[0], {0, 0}, {0, padded(width) - width}, real(0, type))};
      if (pass.state.size() > 1) operands.push_back(pass.state[1]);
      for (const Tensor operand : operands) node.operands.push_back(operand.id());
    }
    const Shape shape{outputs.size(0), outputs.size(1), std::ssize(passes), padded(width)};
    Tensors results = call(application.builder(), node, shape, type);
    results[0] = reshape(slice(results[0], 3, 0, width), outputs.shape());
    return results;
  }

  Contract contract(const Node& node) const override {
    return {.operands = std::vector<Demand>(whole_operands_of(node).size(),
                                            {.is_dense = true, .only_if = starts_aligned})};
  }

  void emit(RoutineSource& source) const override {
    const step::LibraryCall& call = source.library_call();
    const auto& steps = call.operation<RecurrentSteps>();
    const Shape& shape = call.result().sizes;
    const DType type = source.type_of(call.result());
    const Expr width = source.operand(RecurrentSteps::inputs).sizes[2] / gate_count(steps.cell());
    const std::string parameter = "const __grid_constant__ Recurrent problem";
    const std::string layer =
        format("{}, Cell({}), {}, {}", source_name_of(type), static_cast<int>(steps.cell()),
               width.range().high, shape[2].range().high);
    source.include_on_host("runtime/cuda/launchers/recurrent.h");
    if (is_narrow(width)) {
      const std::string kernel =
          source.add_kernel("kernels/cuda/recurrent/narrow.h", parameter,
                            format("recur_narrowly<{}>(problem);", layer), "recurrent_threads");
      const std::string problem = problem_text(source);
      const std::string sizes =
          listed(source.host().scalars(Exprs{shape[3] * recurrent_gates, shape[1] * shape[2]}));
      return source.call(format("launch_problem<Recurrent>(call, {{{}, {}}}, {})", kernel, sizes, problem));
    }
    const auto add_kernel = [&](int rows) {
      return source.add_kernel("kernels/cuda/recurrent/tiled.h", parameter,
                               format("RecurrentLayer<{}, {}, {}>(problem).run();", layer, rows,
                                      /*most_held=*/is_half(type) ? 4 : 8),
                               "recurrent_threads");
    };
    const std::string kernel = add_kernel(8);
    const std::string tall_kernel = is_half(type) && shape[1].range().high > 8 ? add_kernel(32) : "-1";
    source.invoke("recur", {{"problem", problem_text(source)},
                            {"tiles", source.host().scalar(shape[2] * shape[3] / recurrent_units)},
                            {"kernel", kernel},
                            {"tall_kernel", tall_kernel}});
  }

 private:
  static std::string problem_text(RoutineSource& source) {
    const step::LibraryCall& call = source.library_call();
    const auto& steps = call.operation<RecurrentSteps>();
    const bool has_memory = steps.cell() == Cell::lstm;
    std::vector<std::string> directions;
    for (size_t first = 0; first < call.operands.size(); first += steps.operands_per_pass()) {
      const auto address = [&](RecurrentSteps::Operand which) {
        return source.address(source.operand(first + which));
      };
      directions.push_back(designated({{"inputs", address(RecurrentSteps::inputs)},
                                       {"weights", address(RecurrentSteps::weight)},
                                       {"bias", address(RecurrentSteps::bias)},
                                       {"hidden", address(RecurrentSteps::hidden)},
                                       {"memory", has_memory ? address(RecurrentSteps::memory) : "nullptr"},
                                       {"is_backward", steps.is_backward(first) ? "1" : "0"}}));
    }
    return designated({{"directions", format("{{{}}}", listed(directions))},
                       {"outputs", source.address(call.result())},
                       {"memory", has_memory ? source.address(call.results[1]) : "nullptr"},
                       {"time", source.host().scalar(call.result().sizes[0])},
                       {"batch", source.host().scalar(call.result().sizes[1])}});
  }
};

}  // namespace

const Implementation& persistent_recurrence() { return instance_of<PersistentRecurrence>(); }

}  // namespace ingot::codegen::cuda
