// Convolutions as matrix products, whose left operand holds a window in each row. The implicit GEMM gathers
// those rows as it goes; the other way stores them.
#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/kernels/convolution/channels_last.h"
#include "compiler/targets/cuda/kernels/gemm_printer.h"

namespace ingot::codegen::cuda {
namespace {

std::optional<Declined> unfit_for_gemm(const ConvolutionProblem& problem, const Costs& costs) {
  const Expr channels = problem.weight.size(1);
  if (!is_float(problem.input.dtype())) return Declined{"it is not of floats"};
  const bool has_slim_groups =
      problem.groups > 1 && channels.range().high < costs.gemm_channels &&
      (problem.weight.size(0) / problem.groups).range().high < grouped_gemm_columns / 2;
  if (channels.is(0) || is_thin(problem, costs) || has_slim_groups)
    return Declined{"its groups have too few channels to fill a tile"};
  return std::nullopt;
}

// The weight has its channels last too.
class ImplicitGemmConvolution final : public LibraryKernel {
 public:
  ImplicitGemmConvolution() : LibraryKernel("implicit GEMM", Convolution::kind) {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    auto problem = ConvolutionProblem::of(convolution);
    if (const auto unfit = unfit_for_gemm(problem, selection.machines.costs())) return *unfit;
    if (problem.input.dtype() == DType::f64) return Declined{"it is of float64"};
    if (problem.input.dtype() == DType::f32 && problem.groups == 1 &&
        !selection.machines.all_have(feature::tf32) &&
        same(problem.weight.numel(), problem.weight.size(0) * problem.weight.size(1)))
      return Declined{"it is a plain float32 product"};
    if (problem.groups > 1 && !(problem.weight.size(0) / problem.groups % grouped_gemm_columns).is(0))
      return Declined{"its groups' filters are not whole tiles"};
    if (!problem.weight.size(1).is_constant()) return Declined{"its number of channels is dynamic"};
    const bool stays_narrow = would_widen(problem.weight);
    problem = with_aligned_groups(problem);
    if (!stays_narrow)
      problem.weight = stored_in_order(problem.weight, channels_last_order(problem.weight.rank()));
    return call(convolution.builder(), problem.composite(), convolution.result().shape(),
                convolution.result().dtype());
  }

  Contract contract(const Node& node) const override {
    return channels_last_contract(node, has_aligned_runs,
                                  {.innermost_axis = 1, .is_dense = true, .only_if = has_aligned_runs});
  }

  void emit(RoutineSource& source) const override {
    const Shape& weight = source.operand(Convolution::weight).sizes;
    const Shape& result = source.library_call().result().sizes;
    const Patches patches = patches_of(source, {weight.begin() + 2, weight.end()});
    const bool is_narrow = patches.groups > 1 ? !(result[1] / patches.groups % large_tiles.columns).is(0)
                                              : result[1].range().high <= narrow_tiles.columns;
    GemmPrinter printer(source, product(without(result, 1)), result[1]);
    if (!printer.uses_tensor_cores() && result[1].range().high <= slim_plain_tiles.columns)
      return printer.print_fused({small_tiles, slim_plain_tiles}, patches);
    if (!printer.uses_tensor_cores())
      return printer.print_fused({small_tiles, medium_plain_tiles, large_plain_tiles}, patches);
    printer.print_fused({small_tiles, medium_tiles, is_narrow ? narrow_tiles : large_tiles}, patches);
  }
};

// [groups, batch * positions, window * channels of the group]
Tensor unfolded(const ConvolutionProblem& problem, const Shape& result) {
  const Shape& weight = problem.weight.shape();
  const Shape positions = without(result, 1);
  const Shape taps = joined({weight.begin() + 2, weight.end()}, {weight[1]});
  const Tensor patches =
      problem.input.builder().map(joined(joined({problem.groups}, positions), taps), [&](const Index& i) {
        return problem.input_at(i[1], i[0] * weight[1] + i.back(), std::span(i).subspan(2),
                                std::span(i).subspan(result.size()));
      });
  return reshape(patches, {problem.groups, product(positions), product(taps)});
}

class UnfoldedConvolution final : public Implementation {
 public:
  UnfoldedConvolution() : Implementation("im2col and a product", Convolution::kind) {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    const auto problem = ConvolutionProblem::of(convolution);
    if (const auto unfit = unfit_for_gemm(problem, selection.machines.costs())) return *unfit;
    const Tensor result = convolution.result(), weight = problem.weight;
    const Tensor patches = unfolded(problem, result.shape());
    const Tensor columns = reshape(move_axis(weight, 1, weight.rank() - 1),
                                   {problem.groups, weight.size(0) / problem.groups, patches.size(2)});
    const bool is_final = !problem.bias && result.dtype() == weight.dtype();
    const Tensor sums =
        batched_matmul(patches, transpose(would_widen(weight) ? columns : stored(columns), 1, 2),
                       is_final ? Rounding::to_operands : Rounding::none);
    const Tensor channels_last =
        reshape(transpose(sums, 0, 1), joined(without(result.shape(), 1), {weight.size(0)}));
    return Tensors{
        with_filter_bias(move_axis(channels_last, result.rank() - 1, 1), problem.bias, result.dtype())};
  }
};

// Few filters would leave a tile nearly empty, which only tensor cores can afford.
class TapsAsFilters final : public Implementation {
 public:
  TapsAsFilters() : Implementation("convolution by taps", Convolution::kind) {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    const auto problem = ConvolutionProblem::of(convolution);
    if (problem.input.dtype() != DType::f32 || !suits_taps(problem, selection.machines.costs().tap_filters))
      return Declined{"it has no few float32 filters, of many channels and stride 1"};
    return Tensors{convolve_by_taps(problem, convolution.result().dtype())};
  }
};

// An image's few channels are mostly padding in a vector. So the copy that moves them last also puts the taps
// of a window's row side by side.
class TapsAsChannels final : public Implementation {
 public:
  TapsAsChannels() : Implementation("taps as channels", Convolution::kind) {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    const auto problem = ConvolutionProblem::of(convolution);
    if (const auto unfit = unfit_for_gemm(problem, selection.machines.costs())) return *unfit;
    if (const auto unfit = unless_fixed(problem.weight)) return *unfit;
    if (!repays(problem)) return Declined{"its channels fill their vectors"};
    ConvolutionProblem joint = problem;
    auto& [input, weight, bias, window, groups] = joint;
    const int last = input.rank() - 1;
    const Expr channels = weight.size(1), run = channels * weight.size(last);
    const Shape shape = with(with(input.shape(), 1, run), last, convolution.result().size(last));
    input = input.builder().map(shape, [&](const Index& i) {
      const Expr x = i[last] * window.stride.back() + i[1] / channels * window.dilation.back() -
                     window.padding_before.back();
      return when(x >= 0 && x < problem.input.size(last),
                  problem.input.at(with(with(i, 1, i[1] % channels), last, x)),
                  real(0, problem.input.dtype()));
    });
    weight = view(weight, with(with(weight.shape(), 1, run), last, 1),
                  [&](const Index& i) { return with(with(i, 1, i[1] % channels), last, i[1] / channels); });
    window.stride.back() = window.dilation.back() = 1;
    window.padding_before.back() = window.padding_after.back() = 0;
    return input.builder().composite(joint.composite(), convolution.result().shape(),
                                     convolution.result().dtype());
  }

 private:
  // It saves half of the terms, and the copy grows to twice its size at most.
  static bool repays(const ConvolutionProblem& problem) {
    const int64_t vector = vector_elements(problem.input.dtype()), channels = fixed(problem.weight.size(1)),
                  taps = fixed(problem.weight.size(-1));
    const int64_t vectors = (taps * channels + vector - 1) / vector;
    return problem.groups == 1 && problem.input.dtype() != DType::f64 && channels < vector &&
           2 * vectors <= taps && vectors <= 2 * problem.window.stride.back();
  }
};

}  // namespace

const Implementation& taps_as_channels() { return instance_of<TapsAsChannels>(); }
const Implementation& convolution_by_taps() { return instance_of<TapsAsFilters>(); }
const Implementation& implicit_gemm_convolution() { return instance_of<ImplicitGemmConvolution>(); }
const Implementation& unfolded_convolution() { return instance_of<UnfoldedConvolution>(); }

}  // namespace ingot::codegen::cuda
