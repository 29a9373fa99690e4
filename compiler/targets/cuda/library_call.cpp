// Calls of the hand-written kernels for scans, sorts and attention.
#include "compiler/passes/cuda_limits.h"
#include "compiler/targets/cuda/routines.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

DType type_of(const RoutineSource& source, const Operand& operand) {
  return source.routine().buffers.at(operand.buffer).dtype;
}

// "in, out, rows, length"
std::string rows_of(RoutineSource& source, const step::LibraryCall& call) {
  const Shape& sizes = call.operands[0].sizes;
  return listed({source.address(call.operands[0]), source.address(call.result),
                 source.host().scalar(product({sizes.begin(), sizes.end() - 1})),
                 source.host().scalar(sizes.back())});
}

void print_scan(RoutineSource& source, const step::LibraryCall& call, Reducer reducer) {
  const DType type = type_of(source, call.result);
  const std::string place = source.add_kernel(
      "kernels/cuda/scan.h",
      format("const {0}* in, {0}* out, i64 length, i64 splits, void* partials, Signals* signals",
             source_name_of(type)),
      format("scan<{}>(in, out, length, splits, partials, signals, {});", reducer_name(reducer),
             literal_text(identity_of(reducer, compute_type(type)))));
  source.call(format("scan(call, {}, {})", place, rows_of(source, call)));
}

void print_sort(RoutineSource& source, const step::LibraryCall& call, bool is_descending) {
  const std::string header = "kernels/cuda/sort.h";
  const std::string place = source.add_kernel(
      header, "Sort sort", format("sort_runs<{}>(sort);", source_name_of(type_of(source, call.operands[0]))));
  source.add_kernel(header, "Sort sort", "merge_runs(sort);");
  const std::string keep = source.host().scalar(call.result.sizes.back());
  source.call(format("argsort(call, {}, {}, {}, {})", place, rows_of(source, call), keep, is_descending));
}

void print_attention(RoutineSource& source, const step::LibraryCall& call, const prim::Attention& attention) {
  Printer& host = source.host();
  const auto& operands = call.operands;
  const Shape& shape = call.result.sizes;
  const bool is_single = shape[2].range().high <= most_single_queries;
  const std::string features =
      format("{}, {}", operands[0].sizes[3].as_int().value_or(0), shape[3].as_int().value_or(0));
  const std::string place = source.add_kernel(
      "kernels/cuda/attention.h", "const __grid_constant__ Attention problem",
      format("Attender<{}, {}, {}, {}>::{}(problem);", source_name_of(type_of(source, call.result)),
             attention.mask ? source_name_of(type_of(source, operands[3])) : "NoMask", features,
             attention.is_causal, is_single ? "single" : "tiled"));
  if (!is_single) source.include("kernels/cuda/warp_group.h");

  const auto view = [&](const Operand& operand) {
    const std::string strides = listed(host.scalars(operand.strides));
    return format("{{(void*)({}), {{{}}}}}", source.address(operand), strides);
  };
  const Shape& keys = operands[1].sizes;
  const std::string fields =
      listed({view(operands[0]), view(operands[1]), view(operands[2]), view(call.result),
              attention.mask ? view(operands[3]) : "{}",
              listed(host.scalars(Exprs{shape[1], shape[1] / keys[1], shape[2], keys[2], attention.scale}))});
  const auto counts = host.scalars(Exprs{shape[0] * shape[1], shape[2]});
  host.out().line("const Attention problem{{{}}};", fields);
  const std::string tiles = format("{} * (({} + attention_tile - 1) / attention_tile)", counts[0], counts[1]);
  const std::string grid =
      is_single ? format("across_threads, {} * {}", counts[0], counts[1])
                : format("attention_tiled_threads, {}, attention_shared_bytes({})", tiles, features);
  source.call(format("launch(call, {{{}, {}}}, &problem, sizeof problem)", place, grid));
}

}  // namespace

void print_library_call(RoutineSource& source) {
  const auto& call = std::get<step::LibraryCall>(source.routine().step.action);
  if (const auto* scan = std::get_if<prim::Scan>(&call.primitive))
    return print_scan(source, call, scan->reducer);
  if (const auto* sort = std::get_if<prim::ArgSort>(&call.primitive))
    return print_sort(source, call, sort->is_descending);
  if (const auto* attention = std::get_if<prim::Attention>(&call.primitive))
    return print_attention(source, call, *attention);
  if (std::holds_alternative<prim::Matmul>(call.primitive)) return print_matmul(source);
  print_convolution(source);
}

}  // namespace ingot::codegen::cuda
