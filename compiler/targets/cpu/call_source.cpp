// Calls of the hand-written kernels, with their generated epilogues.
#include "compiler/targets/cpu/call_source.h"

#include <algorithm>

#include "compiler/targets/cpu/routines.h"

namespace ingot::codegen::cpu {
namespace {

using fmt::format;

void print_epilogue(const Routine& routine, const Kernel& kernel, BufferId block, DType type,
                    SourceText& out) {
  Printer printer(out);
  printer.open(
      "static void epilogue(const void* shared, const f32* block, i64 stride, i64 row_begin, i64 row_end, "
      "i64 column_begin, i64 column_end)");
  out.line("const auto* arguments = (const rt::Slot*)shared;");
  unpack_arguments(routine, printer);
  printer.open("for (i64 row = row_begin; row < row_end; ++row)");
  printer.name(kernel.row.axis, "row");
  out.line("const auto* const products = (const {}*)block + (row - row_begin) * stride - column_begin;",
           source_name_of(type));
  printer.name_buffer(block, "products");
  StagePrinter stages(kernel, printer);
  if (kernel.column.extent.is(1)) {
    stages.print_along_row();
  } else {
    stages.print_across_columns(0, 1);
  }
  printer.close();
  printer.close("}\n");
}

// The arrays that an epilogue goes through in step with the product, which the library prefetches.
std::vector<BufferId> streams_of(const Kernel& epilogue, const Routine& routine) {
  const Expr dense = epilogue.row.axis * epilogue.column.extent + epilogue.column.axis;
  std::vector<BufferId> streams;
  const auto consider = [&](BufferId id, Expr offset) {
    const Buffer& buffer = routine.buffers.at(id);
    const bool is_stream =
        same(offset, dense) && buffer.dtype == DType::f32 && std::ranges::count(routine.pointers, id) > 0;
    if (is_stream && streams.size() < ingot::cpu::most_streams && std::ranges::count(streams, id) == 0)
      streams.push_back(id);
  };
  for (const Statement* store : statements_of(epilogue, Statement::Kind::store)) {
    consider(store->buffer, store->offset);
    for (const Expr read : collect(store->value, Op::load)) {
      if (!read.subscripts().empty()) consider(read.source(), read.subscripts()[0]);
    }
  }
  return streams;
}

}  // namespace

CallSource::CallSource(const Routine& routine, Printer& printer)
    : routine_(routine), call_(std::get<step::LibraryCall>(routine.step.action)), printer_(printer) {}

std::string CallSource::array(const Exprs& values) {
  return format("{{{}}}", listed(printer_.scalars(values)));
}

std::string CallSource::as_words(const Operand& operand) {
  const bool has_own_view = type_of(operand) == DType::f32 || type_of(operand) == DType::boolean;
  return has_own_view ? address(operand) : format("(f32*)({})", address(operand));
}

std::string CallSource::view(const Operand& operand, std::initializer_list<int> order) {
  Exprs sizes;
  Exprs strides;
  for (const int axis : order) {
    sizes.push_back(operand.sizes.at(axis));
    strides.push_back(operand.strides.at(axis));
  }
  return designated({{"data", as_words(operand)}, {"sizes", array(sizes)}, {"strides", array(strides)}});
}

std::string CallSource::result() {
  if (!call_.epilogue) return designated({{"data", as_words(call_.result())}});
  std::vector<std::string> streams;
  for (const BufferId buffer : streams_of(*call_.epilogue, routine_))
    streams.push_back(printer_.pointer(buffer));
  return designated({{"epilogue", designated({{"apply", "epilogue"},
                                              {"closure", "arguments"},
                                              {"streams", format("{{{}}}", listed(streams))}})}});
}

void CallSource::invoke(std::string header, std::string_view function, const Fields& fields) {
  header_ = std::move(header);
  printer_.out().line("if (!{}(call, {})) return false;", function, designated(fields));
}

std::string print_library_call(const Routine& routine, SourceText& out) {
  const auto& call = std::get<step::LibraryCall>(routine.step.action);
  if (call.epilogue)
    print_epilogue(routine, *call.epilogue, call.result().buffer,
                   routine.buffers.at(call.result().buffer).dtype, out);
  Printer printer(out);
  printer.open(routine_header);
  unpack_arguments(routine, printer);
  CallSource source(routine, printer);
  dynamic_cast<const LibraryKernel&>(*call.composite.implementation).emit(source);
  finish_routine(routine, printer);
  printer.close();
  return source.header();
}

}  // namespace ingot::codegen::cpu
