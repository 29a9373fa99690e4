// The implicit GEMM for few filters or few terms (kernels/cuda/convolution/narrow.h).
#include <algorithm>

#include "compiler/passes/quantised/coding.h"
#include "compiler/schedule/estimate.h"
#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/kernels/convolution/channels_last.h"
#include "compiler/targets/cuda/kernels/convolution/register_tile.h"
#include "compiler/targets/cuda/kernels/fragments.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

constexpr int warp_size = 32, quads = 8;

// Examples of dynamic sizes tend to be small.
double likely_rows(const Shape& sizes) {
  return estimate_product(sizes) * (product(sizes).is_constant() ? 1 : 4);
}

// A block's pipeline only repays many steps, and its tile many filters. But with few rows, the warps of a
// block share a deep sum.
bool suits_warps(const ConvolutionProblem& problem, const Costs& costs) {
  const Shape weight = problem.weight.shape();
  const int64_t filters = fixed(weight[0]) / problem.groups,
                taps = fixed(product(without(without(weight, 0), 0)));
  if (problem.groups > 1) return filters % grouped_gemm_columns != 0;
  if (weight.size() == 5 && filters <= 32) return true;
  const int64_t terms = taps * fixed(ceil_div(weight[1], 8)) * 8;
  if (terms <= costs.warp_terms || (filters <= 96 && 3 * terms <= 4 * costs.warp_terms)) return true;
  const bool is_slim = filters <= 32 || (filters <= 64 && terms <= 6 * costs.warp_terms);
  return taps > 1 && is_slim &&
         likely_rows(without(problem.result_shape(), 1)) >= static_cast<double>(costs.warp_rows * terms);
}

// The weight is fragments, [groups, tiles, steps, lanes...]. The window's sizes follow the paddings among the
// scalars.
class NarrowConvolution final : public LibraryKernel {
 public:
  NarrowConvolution() : LibraryKernel("narrow implicit GEMM", Convolution::kind) {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    auto problem = ConvolutionProblem::of(convolution);
    if (!is_half(problem.input.dtype())) return Declined{"it is not of 16-bit floats"};
    if (const auto unfit = unless_fixed(problem.weight)) return *unfit;
    const Costs& costs = selection.machines.costs();
    const int64_t filters = fixed(problem.weight.size(0)) / problem.groups;
    if (is_thin(problem, costs) ||
        (problem.groups > 1 && fixed(problem.weight.size(1)) <= costs.thin_channels))
      return Declined{"its groups have too few channels to fill a tile"};
    if (!suits_warps(problem, costs)) return Declined{"it has terms and filters enough for a block's tile"};

    const bool stays_narrow = would_widen(problem.weight);
    problem = with_aligned_groups(problem);
    const Shape weight = problem.weight.shape();
    const Tensor matrices = reshape(permute(problem.weight, channels_last_order(weight.size())),
                                    {problem.groups, filters, product(without(weight, 0))});
    problem.weight =
        as_fragments(matrices, filters <= 16 ? 2 : (filters <= 32 || (filters - 1) % 64 < 32 ? 4 : 8));
    if (!stays_narrow) problem.weight = stored(problem.weight);
    prim::Composite node = problem.composite();
    node.scalars.insert(node.scalars.end(), weight.begin() + 2, weight.end());
    return call(convolution.builder(), node, convolution.result().shape(), convolution.result().dtype());
  }

  Contract contract(const Node& node) const override {
    return channels_last_contract(node, has_aligned_runs, {.is_dense = true, .only_if = starts_aligned});
  }

  Expr work(const Operation& /*operation*/, const std::vector<Shape>& operands,
            const Shape& result) const override {
    return approximate_count(joined(result, {operands[Convolution::weight][2] * warp_size}));
  }

  void emit(RoutineSource& source) const override {
    const Tiling large{source.operand(Convolution::weight).sizes[3].is(8) ? 32 : 64, 1};
    const Tiling small{16, 5};
    print_by_size(source, threads_of(source, large),
                  [&](bool is_large) { print(source, is_large ? large : small); });
  }

 private:
  struct Tiling {
    int rows, steps_in_flight;
  };

  static Expr rows_of(const RoutineSource& source) {
    return product(without(source.library_call().result().sizes, 1));
  }

  static Expr threads_of(const RoutineSource& source, const Tiling& tiling) {
    const Shape& fragments = source.operand(Convolution::weight).sizes;
    return ceil_div(rows_of(source), tiling.rows) * fragments[0] * fragments[1] * warp_size;
  }

  static void print(RoutineSource& source, const Tiling& tiling) {
    RegisterTilePrinter printer(source, "kernels/cuda/convolution/narrow.h");
    Printer& device = source.device();
    const step::LibraryCall& call = source.library_call();
    const Exprs& scalars = call.composite.scalars;
    const Patches input = patches_of(source, {scalars.end() - std::ssize(scalars) / 3, scalars.end()});
    const Operand& weight = source.operand(Convolution::weight);
    const Expr tiles = weight.sizes[1], filters = call.result().sizes[1] / input.groups;
    ThreadTile thread_tile{.lanes = static_cast<int>(fixed(weight.sizes[3])), .iterations = tiling.rows / 4};
    printer.define_tile(format("NarrowTile<{}, {}, {}, {}>", source_name_of(source.type_of(weight)),
                               tiling.rows, thread_tile.lanes, tiling.steps_in_flight),
                        {{"input", input.text(source)},
                         {"weights", device.address(weight.buffer, weight.offset)},
                         {"rows", as_u32(device, rows_of(source))},
                         {"groups", as_u32(device, input.groups)},
                         {"tiles_in_group", as_u32(device, tiles)}});
    const Expr first_row = printer.define("row_tile", "tile.row_tile()") * tiling.rows;
    const Expr row = first_row + printer.define("member", "quad_member()", 3) * 2 +
                     thread_tile.iteration() / 2 * quads + thread_tile.iteration() % 2;
    const Expr column_tile =
        printer.define("column_tile", "tile.column_tile()", input.groups * fixed(tiles) - 1);
    const Expr start =
        (column_tile % tiles * quads + printer.define("own_quad", "quad()", quads - 1)) * thread_tile.lanes;
    thread_tile.positions = {row, column_tile / tiles * filters + start + thread_tile.lane()};
    if (!(rows_of(source) % tiling.rows).is(0)) thread_tile.is_live = row < rows_of(source);
    if (!(filters % thread_tile.lanes).is(0))
      std::tie(thread_tile.start, thread_tile.extent) = std::pair(start, filters);
    printer.finish(thread_tile, start < filters, "sums[iteration / 2].at(iteration % 2, lane)",
                   threads_of(source, tiling));
  }
};

// A tall product of few terms is bound by memory, as a pointwise convolution is.
class ShallowProduct final : public Implementation {
 public:
  ShallowProduct() : Implementation("shallow product", Matmul::kind) {}

  Lowered lower(const Application& application, const Selection& selection) const override {
    const Costs& costs = selection.machines.costs();
    const Tensor left = application.operand(Matmul::left), result = application.result();
    const auto weights = shared_matrix(application.operand(Matmul::right), selection.is_static);
    const Shape rows = without(left.shape(), left.rank() - 1);
    const int64_t depth = fixed(left.size(-1)), columns = fixed(result.size(-1));
    if (!is_half(left.dtype()) || !weights || depth == 0 || 2 * depth > costs.warp_terms || columns < 16 ||
        columns > 1024 || likely_rows(rows) < static_cast<double>(8 * costs.warp_rows * costs.warp_terms))
      return Declined{"it is not tall and shallow, with 16-bit weights"};
    const Tensor line = transpose(reshape(left, {1, product(rows), depth}), 1, 2);
    ConvolutionProblem problem{line, unsqueeze(transpose(*weights, 0, 1), 2), {}, {{1}, {1}, {0}, {0}}};
    if (application.composite().operands.size() > Matmul::bias)
      problem.bias = application.operand(Matmul::bias);
    const Tensor sums = convolve(problem, rounding_of(result.node(), left.dtype()));
    return Tensors{reshape(transpose(sums, 1, 2), result.shape())};
  }
};

}  // namespace

const Implementation& shallow_product() { return instance_of<ShallowProduct>(); }
const Implementation& narrow_convolution() { return instance_of<NarrowConvolution>(); }

}  // namespace ingot::codegen::cuda
