// Products of 16-bit floats with quantised weights. Few rows go to kernels/cuda/gemm/narrow.h or
// narrow_batch.h. For many, the weights are first dequantised into workspace, which then is the right operand
// of an ordinary product.
#include <algorithm>
#include <bit>

#include "compiler/graph/compose.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/kernels/gemm/problem.h"
#include "compiler/targets/cuda/kernels/gemm/weight_tiles.h"

namespace ingot::codegen::cuda {
namespace {

// Up to here, reading the codes again for each tile of rows costs less than writing and reading 16 bits of
// each weight.
constexpr int most_streamed_rows = 256;

// Warps that lie side by side share the left operand's loads, but wide tiles are fewer and so split their
// depth.
StreamTiling tiling_for(int rows, const WeightFormat& format, const Costs& costs) {
  const int bits = format.bits();
  constexpr int warps = StreamTiling::threads / 32;
  const int warp_columns = rows > 16 && bits == 4 ? 64 : 32;
  const int64_t wanted = rows > 16 ? warp_columns : costs.narrow_gemm_columns;
  const int columns = static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(wanted, 32, 128)));
  const int slices = warps * warp_columns / columns;
  const int64_t most_stages = (rows > 16 ? 2 : (rows > 8 ? 3 : 4)) - (bits == 8 && rows <= 16 ? 1 : 0);
  return {.rows = rows,
          .columns = columns,
          .depth = slices * WeightFormat::tile_depth,
          .stages = static_cast<int>(std::clamp<int64_t>(costs.narrow_gemm_stages, 1, most_stages)),
          .slices = slices,
          .has_ring = false};
}

// As many stages as leave room for two blocks on a multiprocessor, if their registers do.
StreamTiling batch_tiling(int rows, const WeightFormat& format, const Costs& costs) {
  constexpr int columns = 128, depth = 128, shared_bytes = 224 << 10;
  const int coded_bytes =
      columns / WeightFormat::tile_columns * depth / WeightFormat::tile_depth * format.tile_bytes();
  const int stages = shared_bytes / (rows <= 64 ? 2 : 1) / (coded_bytes + rows * depth * 2);
  return {.rows = rows,
          .columns = columns,
          .depth = depth,
          .stages = static_cast<int>(std::clamp<int64_t>(costs.narrow_gemm_stages, 2, stages)),
          .slices = 1,
          .coded_bytes = coded_bytes};
}

// The node's last three operands are the codes, the factors and the table, and its scalars the format's
// fields.
class NarrowKernel : public LibraryKernel {
 public:
  Contract contract(const Node& node) const override {
    const Demand aligned{.is_dense = true, .only_if = starts_aligned};
    const bool has_workspace = !(node.shape[1] > most_streamed_rows).is_false();
    const Demand right{.innermost_axis = has_workspace ? std::optional(1) : std::nullopt, .is_dense = true};
    return {.operands = {aligned, right, aligned},
            .takes_epilogue = true,
            .has_batch_axes = true,
            .pairs_columns = (node.shape.back() % (2 * WeightFormat::tile_columns)).is(0)};
  }

 protected:
  explicit NarrowKernel(std::string_view name) : LibraryKernel(name, Matmul::kind) {}

  Lowered multiply(const Application& product, const Selection& selection) const {
    Tensor left = product.operand(Matmul::left);
    const Tensor result = product.result();
    Builder& builder = product.builder();
    if (!is_half(left.dtype())) return Declined{"it is not of 16-bit floats"};
    const auto matrix = shared_matrix(product.operand(Matmul::right), selection.is_static);
    if (!matrix) return Declined{"its right operand is not one constant matrix"};
    const Coding coding = read_coding(*matrix);
    const auto chosen = format_for(builder.graph(), coding, left.dtype());
    if (const auto* declined = std::get_if<Declined>(&chosen)) return *declined;
    const auto& format = std::get<WeightFormat>(chosen);
    const WeightTiles tiles(builder, coding, format, left.dtype());

    const Expr rows = ingot::product(without(left.shape(), left.rank() - 1));
    left = reshape(in_order(left, coding), {1, rows, coding.depth});
    if (!tiles.depth().is(coding.depth))
      left = pad(left, {0, 0, 0}, {0, 0, tiles.depth() - coding.depth}, integer(0, left.dtype()));
    prim::Composite node{product.composite().operation,
                         {left.id(), workspace(tiles, rows, coding.columns).id()},
                         {static_cast<int>(format.codes), format.group, format.zero,
                          format.has_scales ? 1 : 0, static_cast<int>(format.second)}};
    if (const auto bias = product.optional_operand(Matmul::bias)) node.operands.push_back(bias->id());
    node.operands.insert(node.operands.end(), {tiles.codes().id(), tiles.factors().id(), tiles.table().id()});
    return Tensors{
        reshape(call(builder, node, {1, rows, coding.columns}, result.dtype())[0], result.shape())};
  }

  static GemmProblem problem_of(RoutineSource& source) {
    const Operand& left = source.operand(Matmul::left);
    return {source, left.sizes[1], source.library_call().result().sizes[2], left.strides[1]};
  }

  static void print_narrow(GemmProblem problem, int rows, decltype(tiling_for) tiling = tiling_for) {
    RoutineSource& source = problem.source;
    const step::LibraryCall& call = source.library_call();
    const auto field = [&](size_t position) { return call.composite.scalars.at(position).range().low; };
    const std::string format =
        fmt::format("WeightFormat{{WeightFormat::Codes({}), {}, {}, {}, WeightFormat::Second({})}}", field(0),
                    field(1), field(2), field(3) != 0, field(4));
    const size_t first = call.operands.size() - 3;
    problem.weights = call.operands[first];
    const auto weights = [&] {
      Fields fields;
      size_t position = first;
      for (const char* name : {"codes", "factors", "table"}) {
        const Operand& operand = call.operands[position];
        if (position++ == first || source.type_of(operand) != DType::u32)
          fields.emplace_back(name, source.device().address(operand.buffer, operand.offset));
      }
      return designated(fields);
    };
    const WeightFormat coded{static_cast<WeightFormat::Codes>(field(0)), static_cast<int>(field(1)), 0,
                             field(3) != 0, static_cast<WeightFormat::Second>(field(4))};
    print_streaming(problem, tiling(rows, coded, source.machines().costs()), NarrowText{format, weights});
  }

 private:
  // [1, depth, columns] for a call with many rows, and else empty.
  static Tensor workspace(const WeightTiles& tiles, Expr rows, Expr columns) {
    const Expr is_needed = rows > most_streamed_rows;
    if (is_needed.is_false()) return tiles.codes();
    const Shape shape{select(is_needed, Expr(1), Expr(0)), columns, tiles.depth()};
    return transpose(tiles.codes().builder().map(shape, [&](const Index& i) { return tiles.at(i[2], i[1]); }),
                     1, 2);
  }
};

class NarrowGemv final : public NarrowKernel {
 public:
  NarrowGemv() : NarrowKernel("narrow GEMV") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    const Tensor left = product.operand(Matmul::left);
    if (left.rank() != 2 || !left.size(0).is(1)) return Declined{"it has more than one row"};
    return multiply(product, selection);
  }

  Contract contract(const Node& node) const override {
    Contract contract = NarrowKernel::contract(node);
    contract.takes_prologue = true;
    return contract;
  }

  void emit(RoutineSource& source) const override { print_narrow(problem_of(source), 1); }
};

class NarrowGemm final : public NarrowKernel {
 public:
  NarrowGemm() : NarrowKernel("narrow GEMM") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    return multiply(product, selection);
  }

  void emit(RoutineSource& source) const override {
    const GemmProblem problem = problem_of(source);
    Alternatives ways(source);
    for (const int rows : {8, 16}) ways.add(problem.rows <= rows, [&] { print_narrow(problem, rows); });
    for (const auto& [most, rows] : {std::pair(32, 32), {64, 64}, {most_streamed_rows, 128}})
      ways.add_for_warp_groups(problem.rows <= most, [&] { print_narrow(problem, rows, batch_tiling); });
    const bool has_workspace = source.type_of(problem.weights) != DType::u32;
    if (!has_workspace) return ways.otherwise([&] { print_narrow(problem, 32); });
    ways.add(problem.rows <= most_streamed_rows, [&] { print_narrow(problem, 32); });
    add_ways_for_many_rows(ways, problem);
  }
};

}  // namespace

const Implementation& narrow_gemv() { return instance_of<NarrowGemv>(); }
const Implementation& narrow_gemm() { return instance_of<NarrowGemm>(); }

}  // namespace ingot::codegen::cuda
