#include "compiler/targets/cuda/kernels/gemm_printer.h"

#include <algorithm>

#include "compiler/graph/compose.h"
#include "compiler/ops/composites/matmul.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

// Roundings between the additions are left out.
Exprs addends_of(Expr sum) {
  if (sum.op() == Op::cast && compute_type(sum.dtype()) == compute_type(sum.operand(0).dtype()))
    return addends_of(sum.operand(0));
  return sum.op() == Op::add ? joined(addends_of(sum.operand(0)), addends_of(sum.operand(1))) : Exprs{sum};
}

}  // namespace

GemmPrinter::GemmPrinter(RoutineSource& source, Expr rows, Expr columns)
    : source_(source),
      host_(source.host()),
      call_(source.library_call()),
      sizes_(source.routine()),
      operand_type_(source.type_of(call_.operands[Matmul::left])),
      result_type_(source.type_of(call_.result())),
      rows_(rows),
      columns_(columns),
      epilogue_(source, rows, columns) {}

void GemmPrinter::print_fused(std::vector<Tiling> tilings, const Patches& left) {
  constexpr int64_t enough_blocks = 32;
  while (tilings.size() > 1 && blocks_of(tilings.back()).range().high < enough_blocks) tilings.pop_back();
  std::vector<std::string> counts;
  for (const Tiling& tiling : tilings) counts.push_back(host_.scalar(blocks_of(tiling)));
  for (size_t i = tilings.size(); i-- > 0;) {
    const std::string condition = i == 0 ? ""
                                         : format("if ({} * {} > multiprocessors(call) * 2)", counts[i],
                                                  i == 1 && uses_tensor_cores() ? 6 : 3);
    host_.open((i + 1 < tilings.size() ? "else " : "") + condition);
    print_variant(tilings[i], left);
    host_.close();
  }
}

bool GemmPrinter::uses_tensor_cores() const {
  return is_half(operand_type_) || source_.machines().all_have(feature::tf32);
}

void GemmPrinter::print_by_library() {
  const std::optional<Addends> whole = addends();
  const Addends added = whole.value_or(Addends{epilogue_.bias(), {}});
  std::string result = "products";
  if (whole) {
    result = host_.pointer(all_statements(epilogue_.as_scheduled()).front().buffer);
  } else {
    const std::string bytes = host_.scalar(rows_ * columns_ * byte_size(result_type_));
    host_.out().line("auto* const products = ({}*)rt::scratch(call, {});", source_name_of(result_type_),
                     bytes);
    source_.call(result);
  }
  const auto matrices = [&](const Operand& operand) {
    return designated({{"data", source_.address(operand)},
                       {"batch_stride", host_.scalar(operand.strides[0])},
                       {"row_stride", host_.scalar(operand.strides[1])},
                       {"column_stride", host_.scalar(operand.strides[2])}});
  };
  const Shape& left = call_.operands[Matmul::left].sizes;
  source_.invoke("matmul", {{"left", matrices(call_.operands[Matmul::left])},
                            {"right", matrices(call_.operands[Matmul::right])},
                            {"bias", added.bias ? source_.address(*added.bias) : "nullptr"},
                            {"residual", added.residual ? source_.address(*added.residual) : "nullptr"},
                            {"result", result},
                            {"batch", host_.scalar(left[0])},
                            {"rows", host_.scalar(left[1])},
                            {"columns", host_.scalar(columns_)},
                            {"depth", host_.scalar(left[2])},
                            {"type", format("i64({})", runtime_type(operand_type_))},
                            {"result_type", format("i64({})", runtime_type(result_type_))}});
  if (whole) return;
  const auto from_memory = [&](const Kernel& kernel, Expr read) {
    return load(epilogue_.block(), result_type_, Exprs{kernel.row.axis * columns_ + read.subscripts()[0]});
  };
  print_kernel(source_, epilogue_.reading(from_memory), {{call_.result().buffer, result}});
}

Expr GemmPrinter::blocks_of(const Tiling& tiling) const {
  return ceil_div(rows_, tiling.rows) * ceil_div(columns_, tiling.columns);
}

// The bias and the epilogue as what cuBLASLt can add by itself, if they are nothing more.
std::optional<GemmPrinter::Addends> GemmPrinter::addends() const {
  const Kernel kernel = epilogue_.as_scheduled();
  const std::vector<Statement> all = all_statements(kernel);
  if (epilogue_.parts() > 1 || all.size() != 1 || all[0].combine || !all[0].mask.is_true() ||
      !same(all[0].offset, position_in(kernel)))
    return std::nullopt;
  // A rounding to any other type is the model's own, and must stay.
  const auto is_foreign = [&](Expr part) {
    return part.dtype() != result_type_ && part.dtype() != compute_type(result_type_);
  };
  if (all[0].value.dtype() != result_type_ ||
      std::ranges::any_of(collect(all[0].value, Op::cast), is_foreign))
    return std::nullopt;
  const Shape& left = call_.operands[Matmul::left].sizes;
  const bool takes_bias = result_type_ == operand_type_ && result_type_ != DType::f64 && left[0].is(1);
  const bool has_depth = left[2].range().low > 0;  // Else cuBLASLt may not be called.
  Addends found{epilogue_.bias(), {}};
  int products = 0;
  for (const Expr term : addends_of(all[0].value)) {
    if (term.op() != Op::load || term.dtype() != result_type_ || !term.mask().is_true()) return std::nullopt;
    const Expr start = term.subscripts()[0] - kernel.column.axis;
    if (term.source() == epilogue_.block()) {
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

void GemmPrinter::print_variant(const Tiling& tiling, const Patches& left) {
  const KernelJob job{source_, epilogue_.of_sums(), {}};
  Printer& device = source_.device();
  source_.include("kernels/cuda/product.h");
  if (uses_tensor_cores()) source_.use(feature::warp_group_mma);
  KernelFrame frame(job, format("{}, 2", Tiling::threads));
  const Operand& weights = call_.operands[Matmul::right];
  if (!frame.is_weight(weights.buffer)) frame.await_inputs();
  const std::string problem = designated({{"left", left.text(source_)},
                                          {"weights", device.address(weights.buffer, weights.offset)},
                                          {"rows", as_u32(device, rows_)},
                                          {"columns", as_u32(device, columns_)},
                                          {"groups", as_u32(device, left.groups)}});
  const std::string tile = designated({{"rows", std::to_string(tiling.rows)},
                                       {"columns", std::to_string(tiling.columns)},
                                       {"depth", std::to_string(tiling.depth)},
                                       {"stages", std::to_string(tiling.stages)},
                                       {"slices", std::to_string(tiling.slices)}});
  device.out().line("const GemmTile<{0}, Tiling{1}, {3}> product(Gemm<{0}>{2});",
                    source_name_of(operand_type_), tile, problem, uses_tensor_cores());
  multiply_and_finish(frame, job.kernel, tiling);
  frame.launch(designated({{"kernel", frame.place()},
                           {"threads", std::to_string(Tiling::threads)},
                           {"blocks", host_.scalar(blocks_of(tiling))},
                           {"shared_bytes", std::to_string(tiling.shared_bytes())}}));
}

// A thread's vectors of the block's tile, from iteration `first` on.
ThreadTile GemmPrinter::thread_tile_in_block(KernelFrame& frame, const Kernel& kernel, const Tiling& tiling,
                                             int iterations, Expr first) const {
  ThreadTile thread_tile{.lanes = 8, .iterations = iterations};
  const int per_row = tiling.columns / thread_tile.lanes;
  const Expr thread = frame.define("thread", "threadIdx.x", Tiling::threads - 1);
  const Expr local_row = thread / per_row + (first + thread_tile.iteration()) * (Tiling::threads / per_row);
  const Expr row = frame.define("row_tile", "product.row_tile()", INT32_MAX) * tiling.rows + local_row;
  const Expr start = frame.define("column_tile", "product.column_tile()", INT32_MAX) * tiling.columns +
                     thread % per_row * thread_tile.lanes;
  thread_tile.axes = {kernel.row.axis, kernel.column.axis};
  thread_tile.positions = {row, start + thread_tile.lane()};
  thread_tile.is_live = local_row < tiling.rows && row < rows_ && start < columns_;
  if (!sizes_.is_multiple(columns_, thread_tile.lanes))
    std::tie(thread_tile.start, thread_tile.extent) = std::pair(start, columns_);
  return thread_tile;
}

// Where registers allow, the epilogue's loads are in flight during the product.
void GemmPrinter::multiply_and_finish(KernelFrame& frame, const Kernel& kernel, const Tiling& tiling) {
  constexpr int most_iterations = 4;
  const int iterations = std::max(tiling.rows * tiling.columns / 8 / Tiling::threads, 1);
  const bool is_early = iterations < most_iterations;
  const std::vector<Statement> all = all_statements(kernel);
  StagePrinter& stage_printer = frame.stage_printer();
  epilogue_.provide_sums(stage_printer, "sums[iteration][lane]");
  Printer& device = source_.device();
  if (is_early) {
    const ThreadTile thread_tile = thread_tile_in_block(frame, kernel, tiling, iterations, 0);
    stage_printer.preload(all, thread_tile, [&](BufferId id) { return frame.is_weight(id); });
    frame.await_inputs();
    stage_printer.preload(all, thread_tile, [&](BufferId id) { return id != epilogue_.block(); });
    device.out().line("product.multiply();\nconst auto sums = product.sums<{}>(0);", iterations);
    return stage_printer.print(all, thread_tile);
  }
  frame.await_inputs();
  device.out().line("product.multiply();\n#pragma unroll 1");
  device.open(format("for (int round = 0; round < {}; round += {})", iterations, most_iterations));
  device.out().line("const auto sums = product.sums<{}>(round);", most_iterations);
  stage_printer.print(all, thread_tile_in_block(frame, kernel, tiling, most_iterations,
                                                frame.define("first", "round", iterations)));
  device.close();
}

}  // namespace ingot::codegen::cuda
