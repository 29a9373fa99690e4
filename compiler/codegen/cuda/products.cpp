// Matrix products and convolutions. Our own kernel fuses the epilogue and starts sooner, so it takes all
// convolutions and the smaller products of 16-bit floats; cuBLASLt takes the rest.
#include <algorithm>

#include "compiler/codegen/cuda/kernel_frame.h"
#include "kernels/cuda/shared.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;
using ingot::cuda::Tiling;

constexpr Tiling small_tiles{32, 32, 128, 1, 1, 8, 5};
constexpr Tiling medium_tiles{64, 64, 64, 2, 2, 2, 5};
constexpr Tiling narrow_tiles{128, 64, 32, 4, 2, 1, 4};
constexpr Tiling large_tiles{128, 128, 32, 2, 4, 1, 4};

class ProductPrinter {
 public:
  ProductPrinter(RoutineSource& source, Expr rows, Expr columns)
      : source_(source),
        host_(source.host()),
        call_(std::get<step::LibraryCall>(source.routine().step.action)),
        sizes_(source.routine()),
        type_(source.routine().buffers.at(call_.result.buffer).dtype),
        rows_(rows),
        columns_(columns) {}

  // Chooses the largest of `tilings` that keeps the GPU busy. `axes` are the last fields of a Patches.
  void print_fused(std::vector<Tiling> tilings, Expr channels, const std::vector<Exprs>& axes) {
    constexpr int64_t enough_blocks = 96;
    while (tilings.size() > 1 && blocks_of(tilings.back()).range().high < enough_blocks) tilings.pop_back();
    const std::string blocks_wanted = "multiprocessors(call) * 2 / 3";
    std::vector<std::string> counts;
    for (const Tiling& tiling : tilings) counts.push_back(host_.scalar(blocks_of(tiling)));
    for (size_t i = tilings.size(); i-- > 0;) {
      const std::string condition = i == 0 ? "" : format("if ({} >= {})", counts[i], blocks_wanted);
      host_.open((i + 1 < tilings.size() ? "else " : "") + condition);
      print_variant(tilings[i], channels, axes);
      host_.close();
    }
  }

  void print_by_library() {
    const std::optional<Operand> bias = plain_bias();
    const bool needs_kernel = call_.epilogue && !bias;
    std::string result = "products";
    if (needs_kernel) {
      const std::string bytes = host_.scalar(rows_ * columns_ * byte_size(type_));
      host_.out().line("auto* const products = ({}*)rt::scratch(call, {});", source_name_of(type_), bytes);
      source_.call(result);
    } else {
      result = host_.pointer(call_.epilogue ? statements().front().buffer : call_.result.buffer);
    }
    const auto matrices = [&](const Operand& operand) {
      return format("{{{}}}", listed({source_.address(operand), listed(host_.scalars(operand.strides))}));
    };
    const Shape& left = call_.operands[0].sizes;
    const std::string fields = listed({matrices(call_.operands[0]), matrices(call_.operands[1]),
                                       bias && bias->buffer >= 0 ? source_.address(*bias) : "nullptr", result,
                                       listed(host_.scalars(Exprs{left[0], left[1], columns_, left[2]}))});
    source_.call(format("matmul(call, {{{}, i64(rt::Type::{})}})", fields, source_name_of(type_)));
    if (needs_kernel) print_kernel(source_, separate_epilogue(), {{call_.result.buffer, result}});
  }

 private:
  Expr blocks_of(const Tiling& tiling) const {
    return ceil_div(rows_, tiling.rows) * ceil_div(columns_, tiling.columns);
  }

  // Without an epilogue of the scheduler's, the product is just stored.
  Kernel epilogue() const {
    if (call_.epilogue) return *call_.epilogue;
    Kernel kernel{
        .row = {axis(0, rows_), rows_}, .tile = {}, .column = {axis(2, columns_), columns_}, .stages = {}};
    kernel.stages.push_back({{},
                             {{.buffer = call_.result.buffer,
                               .offset = position_in(kernel),
                               .value = load(block(), type_, {&kernel.column.axis, 1})}}});
    return kernel;
  }
  BufferId block() const { return call_.epilogue ? call_.result.buffer : -2; }
  static Expr position_in(const Kernel& kernel) {
    return kernel.row.axis * kernel.column.extent + kernel.column.axis;
  }

  std::vector<Statement> statements() const {
    std::vector<Statement> all;
    for (const Stage& stage : epilogue().stages) std::ranges::copy(stage.statements, std::back_inserter(all));
    return all;
  }

  // If the epilogue only adds a vector to each row, that vector; without a buffer if it adds nothing.
  std::optional<Operand> plain_bias() const {
    const Kernel kernel = epilogue();
    const std::vector<Statement> all = statements();
    if (all.size() != 1 || all[0].combine || !all[0].mask.is_true() ||
        !same(all[0].offset, position_in(kernel)))
      return std::nullopt;
    const Expr value = all[0].value;
    const Expr product = load(block(), type_, {&kernel.column.axis, 1});
    if (same(value, product)) return Operand{};
    if (type_ == DType::f64 || !call_.operands[0].sizes[0].is(1)) return std::nullopt;
    for (const Expr bias : collect(value, Op::load)) {
      const Expr start = bias.subscripts()[0] - kernel.column.axis;
      if (same(bias, product) || bias.dtype() != type_ || !bias.mask().is_true() || !start.is_constant() ||
          !sizes_.is_multiple(start, 8))
        continue;
      if (same(value, product + bias) || same(value, bias + product)) return Operand{bias.source(), start};
    }
    return std::nullopt;
  }

  Kernel separate_epilogue() const {
    Kernel kernel = epilogue();
    const Expr position = position_in(kernel);
    for (Stage& stage : kernel.stages) {
      for (Statement& statement : stage.statements) {
        for (Expr* expr : {&statement.offset, &statement.value, &statement.mask}) {
          *expr = rewrite(*expr, [&](Expr part) {
            return part.op() == Op::load && part.source() == block() ? load(block(), type_, {&position, 1})
                                                                     : Expr();
          });
        }
      }
    }
    return kernel;
  }

  std::string device_address(const Operand& operand) {
    return format("{} + {}", source_.device().pointer(operand.buffer),
                  source_.device().scalar(operand.offset));
  }

  std::string patches(Expr channels, const std::vector<Exprs>& axes) {
    Printer& device = source_.device();
    const Operand& left = call_.operands[0];
    std::vector<std::string> fields{device_address(left), device.scalar(left.strides[axes.empty() ? 1 : 0]),
                                    format("u32({})", device.scalar(channels))};
    for (const Exprs& values : axes)
      fields.push_back(format("patch_axis({})", listed(device.scalars(values))));
    return format("{{{}}}", listed(fields));
  }

  void print_variant(const Tiling& tiling, Expr channels, const std::vector<Exprs>& axes) {
    const KernelJob job{source_, epilogue(), {}};
    Printer& device = source_.device();
    source_.include("kernels/cuda/product.h");
    KernelFrame frame(job, format("{}, 2", Tiling::threads));
    if (!frame.is_weight(call_.operands[1].buffer)) frame.await_inputs();
    const std::string arguments = listed({patches(channels, axes), device_address(call_.operands[1]),
                                          listed(device.scalars(Exprs{rows_, columns_}))});
    device.open("const auto epilogue = [&](u32 at_row, u32 at_column, const Pack<f32, 8>& sums)");
    Walk walk{.lanes = 8};
    const Expr start = walk.lanes * frame.define("piece", "at_column / 8", INT32_MAX);
    walk.axes = {job.kernel.row.axis, job.kernel.column.axis};
    walk.positions = {frame.define("row", "at_row", UINT32_MAX), start + walk.lane()};
    if (!sizes_.is_multiple(columns_, walk.lanes))
      std::tie(walk.start, walk.extent) = std::pair(start, columns_);
    // A product that is stored as it is has one rounding for all its readers.
    const bool is_shared = statements().size() > 1;
    frame.sweeper().provide(
        block(), is_shared ? format("round_to<{}>(sums[lane])", source_name_of(type_)) : "sums[lane]", true);
    frame.sweeper().sweep(statements(), walk);
    device.close("};");
    device.out().line("Multiplier<{}, Tiling{{{}, {}, {}, {}, {}, {}, {}}}>::run({}, epilogue);",
                      source_name_of(type_), tiling.rows, tiling.columns, tiling.depth, tiling.row_warps,
                      tiling.column_warps, tiling.depth_warps, tiling.stages, arguments);
    frame.launch(format("{{{}, {}, {}, {}}}", frame.place(), Tiling::threads, host_.scalar(blocks_of(tiling)),
                        tiling.shared_bytes()));
  }

  RoutineSource& source_;
  Printer& host_;
  const step::LibraryCall& call_;
  Sizes sizes_;
  DType type_;
  Expr rows_, columns_;
};

// Whether rows of `depth` elements are dense and aligned to 16 bytes.
bool has_aligned_rows(const Sizes& sizes, const Operand& operand, int depth_axis) {
  return operand.strides[depth_axis].is(1) && sizes.is_multiple(operand.sizes[depth_axis], 8) &&
         sizes.is_multiple(operand.offset, 8) && sizes.is_multiple(operand.strides[3 - depth_axis], 8);
}

}  // namespace

void print_matmul(RoutineSource& source) {
  const Routine& routine = source.routine();
  const auto& call = std::get<step::LibraryCall>(routine.step.action);
  const Operand& left = call.operands[0];
  const Operand& right = call.operands[1];
  const Expr rows = left.sizes[0] * left.sizes[1];
  const Expr depth = left.sizes[2];
  const Expr columns = right.sizes[2];
  ProductPrinter printer(source, rows, columns);
  const Sizes sizes(routine);
  const bool can_fuse = is_half(routine.buffers.at(left.buffer).dtype) && left.sizes[0].is(1) &&
                        depth.is_constant() && !depth.is(0) && has_aligned_rows(sizes, left, 2) &&
                        has_aligned_rows(sizes, right, 1) && (columns.is(1) || same(right.strides[2], depth));
  if (!can_fuse) return printer.print_by_library();

  // With few rows, the time goes to reading weights, which either kernel does as fast.
  constexpr double most_fused_terms = 7e8;
  const Expr is_small = cast(rows, DType::f64) * cast(columns * depth, DType::f64) <= most_fused_terms;
  Printer& host = source.host();
  if (!is_small.is_false()) {
    host.open(format("if ({})", host.scalar(is_small)));
    printer.print_fused({small_tiles, medium_tiles}, depth, {});
    host.close();
  }
  if (is_small.is_true()) return;
  host.open(is_small.is_false() ? "" : "else");
  printer.print_by_library();
  host.close();
}

void print_convolution(RoutineSource& source) {
  const auto& call = std::get<step::LibraryCall>(source.routine().step.action);
  const prim::Window& window = std::get<prim::Convolution>(call.primitive).window;
  const Operand& input = call.operands[0];
  const Shape& output = call.result.sizes;
  std::vector<Exprs> axes;
  for (const int d : {0, 1}) {
    axes.push_back({input.strides[d + 2], input.sizes[d + 2], output[d + 2], call.operands[1].sizes[d + 2],
                    window.stride[d], window.dilation[d], window.padding_before[d]});
  }
  const bool is_narrow = output[1].range().high <= narrow_tiles.columns;
  ProductPrinter(source, output[0] * output[2] * output[3], output[1])
      .print_fused({small_tiles, medium_tiles, is_narrow ? narrow_tiles : large_tiles}, input.sizes[1], axes);
}

}  // namespace ingot::codegen::cuda
