#include "compiler/targets/cuda/kernels/gemm/problem.h"

#include "compiler/ops/composites/matmul.h"

namespace ingot::codegen::cuda {

using fmt::format;

GemmProblem::GemmProblem(RoutineSource& routine, Expr row_count, Expr column_count, Expr row_stride)
    : source(routine),
      left(source.operand(Matmul::left)),
      weights(source.operand(Matmul::right)),
      left_stride(row_stride * byte_size(source.type_of(left)) / 2),
      rows(row_count),
      columns(column_count),
      depth(left.sizes.back() * byte_size(source.type_of(left)) / 2),
      epilogue(source, rows, columns) {}

std::string GemmProblem::element_text() const {
  const DType type = source.type_of(left);
  if (is_half(type)) return std::string(source_name_of(type));
  return type == DType::i8 ? "Int8Pair" : "Float8Pair";
}

std::string GemmProblem::form_text(bool adds_bias) const {
  const auto text = [](auto value) { return format("{}", value); };
  return "GemmForm" + designated({{"parts", text(epilogue.parts())},
                                  {"has_bias", text(adds_bias)},
                                  {"is_grouped", text(ends.has_value())},
                                  {"gathers", text(sources.has_value())},
                                  {"has_prologue", text(source.library_call().prologue.has_value())}});
}

std::string GemmProblem::operands_text(bool adds_bias) const {
  Printer& device = source.device();
  const auto address = [&](const Operand& operand) { return device.address(operand.buffer, operand.offset); };
  const auto count = [&](Expr value) { return format("u32({})", device.scalar(value)); };
  const auto elements = [&](const Operand& operand) {
    return format("(const {}*)({})", element_text(), address(operand));
  };
  Fields fields{{"left", source.library_call().prologue ? "nullptr" : elements(left)},
                {"left_stride", device.scalar(left_stride)},
                {"weights", source.type_of(weights) == source.type_of(left) ? elements(weights) : "nullptr"},
                {"rows", count(rows)},
                {"columns", count(columns)},
                {"depth", count(depth)}};
  if (const auto bias = epilogue.bias(); bias && adds_bias) fields.emplace_back("bias", address(*bias));
  if (ends) fields.insert(fields.end(), {{"groups", count(groups)}, {"ends", address(*ends)}});
  if (sources) fields.emplace_back("sources", address(*sources));
  return designated(fields);
}

std::string GemmProblem::sizes_text() const {
  Printer& host = source.host();
  return designated({{"rows", host.scalar(rows)},
                     {"columns", host.scalar(columns)},
                     {"depth", host.scalar(depth)},
                     {"groups", host.scalar(groups)},
                     {"parts", std::to_string(epilogue.parts())}});
}

ThreadTile GemmProblem::thread_tile(KernelFrame& frame, const Kernel& kernel, int lanes, int iterations,
                                    int rows_at_once) const {
  ThreadTile thread_tile{.lanes = lanes, .iterations = iterations};
  const Expr row = frame.define("first_row", "row", UINT32_MAX) + thread_tile.iteration() * rows_at_once;
  const Expr start = frame.define("vector", format("column / {}", lanes), UINT32_MAX) * lanes;
  const auto place = [&](const Loop& loop, Expr position) {
    if (loop.axis.is_constant()) return;
    thread_tile.axes.push_back(loop.axis);
    thread_tile.positions.push_back(position);
  };
  place(kernel.row, row);
  place(kernel.column, start + thread_tile.lane());
  thread_tile.is_live =
      row < frame.define("row_limit", "end_row", UINT32_MAX) && start < kernel.column.extent;
  if (!Sizes(source.routine()).is_multiple(kernel.column.extent, lanes))
    std::tie(thread_tile.start, thread_tile.extent) = std::pair(start, kernel.column.extent);
  return thread_tile;
}

void Alternatives::add(Expr condition, const std::function<void()>& print) {
  if (is_settled_ || condition.is_false()) return;
  if (!condition.is_true()) return add_branch(source_.host().scalar(condition), print);
  print();
  is_settled_ = true;
}

void Alternatives::add_for_warp_groups(Expr condition, const std::function<void()>& print) {
  if (is_settled_ || condition.is_false() || !source_.machines().any_has(feature::warp_group_mma)) return;
  add_branch(format("runs_warp_groups(call) && {}", source_.host().scalar(condition)), print);
}

void Alternatives::add_for_float8(const std::function<void()>& print) {
  if (!is_settled_) add_branch("multiplies_float8(call)", print);
}

void Alternatives::otherwise(const std::function<void()>& print) {
  add(boolean(true), print);
  for (; open_blocks_ > 0; --open_blocks_) source_.host().close();
}

void Alternatives::add_branch(const std::string& condition, const std::function<void()>& print) {
  Printer& host = source_.host();
  host.open(format("if ({})", condition));
  print();
  host.close();
  host.open("else");
  ++open_blocks_;
}

}  // namespace ingot::codegen::cuda
