// Direct convolution (kernels/cuda/convolution/direct.h): for groups of few channels, and for float32 where
// storing the windows would cost more than a GEMM saves.
#include <algorithm>
#include <numeric>

#include "compiler/schedule/estimate.h"
#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/kernels/convolution/channels_last.h"
#include "compiler/targets/cuda/kernels/convolution/register_tile.h"
#include "compiler/targets/cuda/kernels/gemm_printer.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

// A thread's positions along one axis.
struct TileAxis {
  PatchAxis axis;
  int64_t positions = 1;

  int64_t window() const { return fixed(axis.window); }
  int64_t reach(int64_t taps) const { return (positions - 1) * axis.stride + taps; }
  int64_t span() const { return positions * axis.dilation; }
  Expr tiles() const { return positions == 1 ? axis.output : ceil_div(axis.output, span()) * axis.dilation; }
  bool divides() const { return positions == 1 || (axis.output % span()).is(0); }

  double tiles_per_output() const {
    const int64_t output = fixed(axis.output);
    return output > 0 ? static_cast<double>(fixed(tiles())) / static_cast<double>(output)
                      : 1 / static_cast<double>(positions);
  }
  std::string text() const {
    return format("{{.positions = {}, .window = {}, .stride = {}}}", positions, window(),
                  positions == 1 ? 1 : axis.stride);
  }
};

// A cuda::DirectTiling.
struct Tiling {
  TileAxis y, x;
  int64_t groups = 1, filters = 1, channels = 1, taps = 1;
  bool unrolls_lines = false;

  int64_t lanes() const { return groups * filters; }
  int64_t width() const { return groups * channels; }
  int64_t iterations() const { return y.positions * x.positions; }
  int64_t multiply_adds() const { return iterations() * lanes() * channels * y.window() * x.window(); }

  // Unrolled lines keep the weights that a later line needs again.
  int64_t registers() const {
    const int64_t kept_lines = unrolls_lines ? std::min(y.positions, y.window()) - 1 : 0;
    return iterations() * lanes() + x.reach(taps) * width() + kept_lines * taps * channels * lanes();
  }

  // For each output and step of the channels.
  double instructions() const {
    constexpr int64_t for_a_load = 3;  // With its bounds, or its share of the cache's time.
    const int64_t pixels = y.reach(y.window()) * x.reach(taps) * ((x.window() + taps - 1) / taps);
    const int64_t weights = y.window() * x.window() * channels * (unrolls_lines ? 1 : y.positions);
    const int64_t all =
        multiply_adds() + pixels * (for_a_load + width()) + weights * std::max(for_a_load, lanes());
    return static_cast<double>(all) * y.tiles_per_output() * x.tiles_per_output();
  }

  std::string text() const {
    return designated({{"y", y.text()},
                       {"x", x.text()},
                       {"groups", std::to_string(groups)},
                       {"filters", std::to_string(filters)},
                       {"channels", std::to_string(channels)},
                       {"taps", std::to_string(taps)},
                       {"unrolls_lines", format("{}", unrolls_lines)}});
  }
};

// Of one position. A depthwise thread takes up to `most_groups` channels.
Tiling least_tiling(const Patches& input, int64_t filters, int64_t most_groups) {
  constexpr int64_t most_filters = 8, most_channels = 4, most_unrolled_taps = 32;
  Tiling tiling{{input.y}, {input.x}};
  const int64_t channels = fixed(input.channels);
  tiling.groups = channels == 1 && filters == input.groups ? std::gcd(input.groups, most_groups) : 1;
  tiling.filters = std::gcd(filters / input.groups, most_filters);
  tiling.channels = std::gcd(channels, most_channels);
  const int64_t most_taps = most_unrolled_taps / std::max<int64_t>(tiling.width(), 2);
  const int64_t steps = (tiling.x.window() + most_taps - 1) / most_taps;
  tiling.taps = (tiling.x.window() + steps - 1) / steps;
  return tiling;
}

// The tile of up to `most` positions that takes the fewest instructions.
Tiling best_tiling(const Tiling& least, int64_t most) {
  constexpr int64_t most_sums = 64, most_registers = 128, most_unrolled = 3200;
  Tiling best = least, tiling = least;
  most = std::min(most, most_sums / least.lanes());
  for (tiling.y.positions = 1; tiling.y.positions <= most; ++tiling.y.positions) {
    for (tiling.x.positions = 1; tiling.iterations() <= most; ++tiling.x.positions) {
      for (const bool unrolls : {true, false}) {
        tiling.unrolls_lines = unrolls;
        if (unrolls && (tiling.taps < tiling.x.window() || tiling.multiply_adds() > most_unrolled)) continue;
        const double gain = best.instructions() - tiling.instructions();
        if (tiling.registers() <= most_registers && (gain > 0 || (gain == 0 && unrolls))) best = tiling;
      }
    }
  }
  return best;
}

// A load takes up to a vector of channels, as many as divide their number.
bool has_aligned_pixels(const Operand& view, DType type) {
  const int64_t vector = std::gcd(fixed(view.sizes[1]), vector_elements(type));
  return std::ranges::all_of(with(view.strides, 1, view.offset),
                             [&](Expr step) { return (step % vector).is(0); });
}

// The weight is float32, with its filters last.
class DirectConvolution final : public LibraryKernel {
 public:
  DirectConvolution() : LibraryKernel("direct convolution", Convolution::kind) {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    auto problem = ConvolutionProblem::of(convolution);
    if (compute_type(problem.input.dtype()) != DType::f32) return Declined{"it does not compute in float32"};
    if (const auto unfit = unless_fixed(problem.weight)) return *unfit;
    if (const auto unfit = unless_fastest(problem, selection.machines.costs())) return *unfit;
    Axes order = identity_order(problem.weight.rank());
    std::ranges::rotate(order, order.begin() + 1);
    const Tensor wide = cast(problem.weight, DType::f32);
    problem.weight = would_widen(problem.weight) ? wide : stored_in_order(wide, order);
    return call(convolution.builder(), problem.composite(), convolution.result().shape(),
                convolution.result().dtype());
  }

  Contract contract(const Node& node) const override {
    return channels_last_contract(node, has_aligned_pixels,
                                  {.innermost_axis = 0, .is_dense = true, .only_if = starts_aligned});
  }

  void emit(RoutineSource& source) const override {
    const Shape& weight = source.operand(Convolution::weight).sizes;
    const Patches input = patches_of(source, {weight.begin() + 2, weight.end()});
    const Tiling large = best_tiling(least_tiling(input, fixed(weight[0]), 2), 32);
    const Tiling small = best_tiling(least_tiling(input, fixed(weight[0]), 4), 2);
    print_by_size(source, threads_of(source, large),
                  [&](bool is_large) { print(source, input, is_large ? large : small); });
  }

 private:
  // Whether a GEMM's tiles would be poorly filled, and there are sums enough to hide their length.
  static bool is_too_slim_for_gemm(const ConvolutionProblem& problem, const Costs& costs) {
    constexpr double sums_for_a_term = 256;
    const Shape& weight = problem.weight.shape();
    const int64_t terms = fixed(product(without(weight, 0)));
    const bool is_slim =
        fixed(weight[0]) < slim_plain_tiles.columns || fixed(weight[1]) < costs.gemm_channels;
    return fixed(weight[0]) <= costs.direct_filters && is_slim && terms > fixed(weight[1]) &&
           estimate_product(problem.result_shape()) >= sums_for_a_term * static_cast<double>(terms);
  }

  static std::optional<Declined> unless_fastest(const ConvolutionProblem& problem, const Costs& costs) {
    constexpr int64_t narrowest = 8;  // Channels or filters that make a memory access worth while.
    const Shape& weight = problem.weight.shape();
    const int64_t filters = fixed(weight[0]), channels = fixed(weight[1]);
    if (std::max(filters, problem.groups * channels) < narrowest)
      return Declined{"its pixels are too narrow"};
    if (product(without(problem.result_shape(), 0)).range().high < fixed(product(without(weight, 0))))
      return Declined{"it has more terms in a sum than sums to share out"};
    if (problem.groups > 1 && channels <= costs.thin_channels) return std::nullopt;
    if (is_half(problem.input.dtype())) return Declined{"its groups suit tensor cores"};
    const bool is_volume = weight.size() == 5 && !same(product(without(weight, 0)), weight[1]);
    if (problem.groups == 1 && !is_volume && !is_too_slim_for_gemm(problem, costs))
      return Declined{"it fills the tiles of a GEMM"};
    if (filters / problem.groups > 64) return Declined{"its groups have filters enough for a GEMM"};
    return std::nullopt;
  }

  static Expr planes_of(const RoutineSource& source) {
    const Shape& result = source.library_call().result().sizes;
    return result.size() == 5 ? result[0] * result[2] : result[0];
  }

  static Expr threads_of(const RoutineSource& source, const Tiling& tiling) {
    return planes_of(source) * tiling.y.tiles() * tiling.x.tiles() *
           (source.library_call().result().sizes[1] / tiling.lanes());
  }

  static void print(RoutineSource& source, const Patches& input, const Tiling& tiling) {
    RegisterTilePrinter printer(source, "kernels/cuda/convolution/direct.h");
    Printer& device = source.device();
    const Operand& weight = source.operand(Convolution::weight);
    printer.define_tile(
        format("DirectTile<{}, DirectTiling{}>",
               source_name_of(source.type_of(source.operand(Convolution::input))), tiling.text()),
        {{"input", input.text(source)},
         {"weights", device.address(weight.buffer, weight.offset)},
         {"planes", as_u32(device, planes_of(source))},
         {"filters", as_u32(device, weight.sizes[0])},
         {"groups", as_u32(device, input.groups)}});
    ThreadTile thread_tile{.lanes = static_cast<int>(tiling.lanes()),
                           .iterations = static_cast<int>(tiling.iterations())};
    const Expr plane = printer.define("plane", "tile.plane()");
    const Expr y =
        printer.define("top", "tile.y()") + thread_tile.iteration() / tiling.x.positions * input.y.dilation;
    const Expr x =
        printer.define("left", "tile.x()") + thread_tile.iteration() % tiling.x.positions * input.x.dilation;
    const Expr filter_tile =
        printer.define("filter_tile", "tile.filter_tile()", fixed(weight.sizes[0]) / thread_tile.lanes - 1);
    thread_tile.positions = {(plane * input.y.output + y) * input.x.output + x,
                             filter_tile * thread_tile.lanes + thread_tile.lane()};
    if (!tiling.y.divides()) thread_tile.is_live = y < input.y.output;
    if (!tiling.x.divides()) thread_tile.is_live = thread_tile.is_live && x < input.x.output;
    printer.finish(thread_tile, boolean(true), "sums[iteration][lane]", threads_of(source, tiling));
  }
};

}  // namespace

const Implementation& direct_convolution() { return instance_of<DirectConvolution>(); }

}  // namespace ingot::codegen::cuda
