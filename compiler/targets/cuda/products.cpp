// Matrix products and convolutions. Our own kernel fuses the epilogue and starts sooner, so it takes all
// convolutions and the smaller products of 16-bit floats; cuBLASLt takes the rest.
#include <algorithm>

#include "compiler/graph/compose.h"
#include "compiler/targets/cuda/loops/kernel_frame.h"
#include "kernels/cuda/shared.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;
using ingot::cuda::Tiling;

constexpr Tiling small_tiles{32, 32, 128, 6, 8};
constexpr Tiling medium_tiles{64, 64, 128, 3};
constexpr Tiling narrow_tiles{128, 64, 64, 4};
constexpr Tiling large_tiles{128, 128, 64, 3};

struct Addends {
  std::optional<Operand> bias, residual;
};

// Roundings between the additions are left out.
Exprs terms_of(Expr sum) {
  if (sum.op() == Op::cast && compute_type(sum.dtype()) == compute_type(sum.operand(0).dtype()))
    return terms_of(sum.operand(0));
  return sum.op() == Op::add ? joined(terms_of(sum.operand(0)), terms_of(sum.operand(1))) : Exprs{sum};
}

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
    constexpr int64_t enough_blocks = 32;
    while (tilings.size() > 1 && blocks_of(tilings.back()).range().high < enough_blocks) tilings.pop_back();
    std::vector<std::string> counts;
    for (const Tiling& tiling : tilings) counts.push_back(host_.scalar(blocks_of(tiling)));
    for (size_t i = tilings.size(); i-- > 0;) {
      const std::string condition =
          i == 0 ? "" : format("if ({} * {} > multiprocessors(call) * 2)", counts[i], i == 1 ? 6 : 3);
      host_.open((i + 1 < tilings.size() ? "else " : "") + condition);
      print_variant(tilings[i], channels, axes);
      host_.close();
    }
  }

  bool library_does_all() const { return addends().has_value(); }

  void print_by_library() {
    const std::optional<Addends> added = addends();
    const bool needs_kernel = !added;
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
    const std::string fields =
        listed({matrices(call_.operands[0]), matrices(call_.operands[1]),
                added && added->bias ? source_.address(*added->bias) : "nullptr",
                added && added->residual ? source_.address(*added->residual) : "nullptr", result,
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

  std::vector<Statement> statements() const { return all_statements(epilogue()); }

  // The epilogue as what cuBLASLt can add by itself, if it does nothing else.
  std::optional<Addends> addends() const {
    const Kernel kernel = epilogue();
    const std::vector<Statement> all = statements();
    if (all.size() != 1 || all[0].combine || !all[0].mask.is_true() ||
        !same(all[0].offset, position_in(kernel)))
      return std::nullopt;
    // A rounding to any other type is the model's own, and must stay.
    const auto is_foreign = [&](Expr part) {
      return part.dtype() != type_ && part.dtype() != compute_type(type_);
    };
    if (all[0].value.dtype() != type_ || std::ranges::any_of(collect(all[0].value, Op::cast), is_foreign))
      return std::nullopt;
    const bool takes_bias = type_ != DType::f64 && call_.operands[0].sizes[0].is(1);
    const bool has_depth = call_.operands[0].sizes[2].range().low > 0;  // Else cuBLASLt may not be called.
    Addends found;
    int products = 0;
    for (const Expr term : terms_of(all[0].value)) {
      if (term.op() != Op::load || term.dtype() != type_ || !term.mask().is_true()) return std::nullopt;
      const Expr start = term.subscripts()[0] - kernel.column.axis;
      if (term.source() == block()) {
        ++products;
      } else if (takes_bias && !found.bias && start.is_constant() && sizes_.is_multiple(start, 8)) {
        found.bias = {term.source(), start};
      } else if (has_depth && !found.residual && same(term.subscripts()[0], position_in(kernel))) {
        found.residual = {term.source()};
      } else {
        return std::nullopt;
      }
    }
    return products == 1 ? std::optional(found) : std::nullopt;
  }

  Kernel separate_epilogue() const {
    Kernel kernel = epilogue();
    const Expr position = position_in(kernel);
    const auto from_memory = [&](Expr part) {
      const bool is_product = part.op() == Op::load && part.source() == block();
      return is_product ? load(block(), type_, {&position, 1}) : Expr();
    };
    for (Stage& stage : kernel.stages) {
      for (Statement& statement : stage.statements)
        transform_statement(statement, [&](Expr expr) { return rewrite(expr, from_memory); });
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
    source_.include("kernels/cuda/warp_group.h");
    KernelFrame frame(job, format("{}, 2", Tiling::threads));
    if (!frame.is_weight(call_.operands[1].buffer)) frame.await_inputs();
    const std::string arguments = listed({patches(channels, axes), device_address(call_.operands[1]),
                                          listed(device.scalars(Exprs{rows_, columns_}))});
    device.out().line("const Multiplier<{}, Tiling{{{}, {}, {}, {}, {}}}> product({});",
                      source_name_of(type_), tiling.rows, tiling.columns, tiling.depth, tiling.stages,
                      tiling.slices, arguments);
    multiply_and_finish(frame, job.kernel, tiling);
    const std::string blocks = host_.scalar(blocks_of(tiling));
    frame.launch(format("{{{}, {}, {}, {}}}", frame.place(), Tiling::threads, blocks, tiling.shared_bytes()));
  }

  // The walk over a tile's pieces, from trip `first` on.
  Walk walk_over_tile(KernelFrame& frame, const Kernel& kernel, const Tiling& tiling, int trips,
                      Expr first) const {
    Walk walk{.lanes = 8, .trips = trips};
    const int per_row = tiling.columns / walk.lanes;
    const Expr thread = frame.define("thread", "threadIdx.x", Tiling::threads - 1);
    const Expr local_row = thread / per_row + (first + walk.trip()) * (Tiling::threads / per_row);
    const Expr row = frame.define("row_tile", "product.row_tile()", INT32_MAX) * tiling.rows + local_row;
    const Expr start = frame.define("column_tile", "product.column_tile()", INT32_MAX) * tiling.columns +
                       thread % per_row * walk.lanes;
    walk.axes = {kernel.row.axis, kernel.column.axis};
    walk.positions = {row, start + walk.lane()};
    walk.is_live = local_row < tiling.rows && row < rows_ && start < columns_;
    if (!sizes_.is_multiple(columns_, walk.lanes))
      std::tie(walk.start, walk.extent) = std::pair(start, columns_);
    return walk;
  }

  // Where registers allow, the epilogue's loads are in flight during the product.
  void multiply_and_finish(KernelFrame& frame, const Kernel& kernel, const Tiling& tiling) {
    constexpr int most_trips = 4;
    const int trips = std::max(tiling.rows * tiling.columns / 8 / Tiling::threads, 1);
    const bool is_early = trips < most_trips;
    const std::vector<Statement> all = statements();
    // A product that is also stored as it is has one rounding for all its readers.
    const std::string sum = "sums[trip][lane]";
    Sweeper& sweeper = frame.sweeper();
    sweeper.provide(block(), all.size() > 1 ? format("round_to<{}>({})", source_name_of(type_), sum) : sum,
                    true);
    Printer& device = source_.device();
    if (is_early) {
      const Walk walk = walk_over_tile(frame, kernel, tiling, trips, 0);
      sweeper.preload(all, walk, [&](BufferId id) { return frame.is_weight(id); });
      frame.await_inputs();
      sweeper.preload(all, walk, [&](BufferId id) { return id != block(); });
      device.out().line("product.multiply();\nconst auto sums = product.sums<{}>(0);", trips);
      return sweeper.sweep(all, walk);
    }
    frame.await_inputs();
    device.out().line("product.multiply();\n#pragma unroll 1");
    device.open(format("for (int round = 0; round < {}; round += {})", trips, most_trips));
    device.out().line("const auto sums = product.sums<{}>(round);", most_trips);
    sweeper.sweep(all,
                  walk_over_tile(frame, kernel, tiling, most_trips, frame.define("first", "round", trips)));
    device.close();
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

  // cuBLASLt multiplies faster, which counts sooner where it needs no second kernel for the epilogue.
  const double most_fused_terms = printer.library_does_all() ? 1.6e8 : 6.5e8;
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
