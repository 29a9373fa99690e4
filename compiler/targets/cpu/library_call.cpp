// Calls of the hand-written kernels, with their generated epilogues.
#include <algorithm>

#include "compiler/targets/cpu/routines.h"

namespace ingot::codegen {
namespace {

using fmt::format;

void print_epilogue(const Routine& routine, const Kernel& kernel, BufferId block, SourceText& out) {
  Printer printer(out);
  printer.open(
      "static void epilogue(const void* shared, const f32* block, i64 stride, i64 row_begin, i64 row_end, "
      "i64 column_begin, i64 column_end)");
  out.line("const auto* arguments = (const rt::Slot*)shared;");
  unpack_arguments(routine, printer);
  printer.open("for (i64 row = row_begin; row < row_end; ++row)");
  printer.name(kernel.row.axis, "row");
  out.line("const f32* const products = block + (row - row_begin) * stride - column_begin;");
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
    if (is_stream && streams.size() < cpu::most_streams && std::ranges::count(streams, id) == 0)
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

class CallPrinter {
 public:
  CallPrinter(const Routine& routine, Printer& printer)
      : routine_(routine), call_(std::get<step::LibraryCall>(routine.step.action)), printer_(printer) {}

  // The call as an expression, and its header.
  std::pair<std::string, std::string> text() {
    if (const auto* scan = std::get_if<prim::Scan>(&call_.primitive)) {
      return {format("scan<{}>(call, {})", reducer_name(scan->reducer), rows()), "kernels/cpu/scan.h"};
    }
    if (const auto* sort = std::get_if<prim::ArgSort>(&call_.primitive)) {
      const std::string keep = printer_.scalar(call_.result.sizes.back());
      return {format("argsort(call, {}, {}, {})", rows(), keep, sort->is_descending), "kernels/cpu/sort.h"};
    }
    if (const auto* host = std::get_if<prim::HostCall>(&call_.primitive))
      return {host_call_text(*host), "runtime/program.h"};
    constexpr const char* library = "kernels/cpu/library.h";
    if (const auto* matmul = std::get_if<prim::Matmul>(&call_.primitive))
      return {matmul_text(*matmul), library};
    if (const auto* pairing = std::get_if<prim::Pairing>(&call_.primitive)) {
      return {format("measure_pairing(call, {}, {}, {}, {})", address(call_.operands[0]), pairing->depth,
                     pairing->columns, address(call_.result)),
              library};
    }
    if (const auto* conv = std::get_if<prim::Convolution>(&call_.primitive))
      return {convolution_text(*conv), library};
    return {attention_text(std::get<prim::Attention>(call_.primitive)), library};
  }

 private:
  std::string address(const Operand& operand) {
    const std::string& base = printer_.pointer(operand.buffer);
    return operand.offset.is(0) ? base : format("{} + {}", base, printer_.scalar(operand.offset));
  }

  std::string braced(const Exprs& values) { return format("{{{}}}", listed(printer_.scalars(values))); }

  std::string view(const Operand& operand, std::initializer_list<int> order = {0, 1, 2, 3}) {
    Exprs sizes;
    Exprs strides;
    for (const int axis : order) {
      sizes.push_back(operand.sizes.at(axis));
      strides.push_back(operand.strides.at(axis));
    }
    return format("{{{}}}", listed({address(operand), braced(sizes), braced(strides)}));
  }

  std::string result() {
    if (!call_.epilogue) return format("{{{}, {{}}}}", address(call_.result));
    std::vector<std::string> streams;
    for (const BufferId buffer : streams_of(*call_.epilogue, routine_))
      streams.push_back(printer_.pointer(buffer));
    return format("{{nullptr, {{epilogue, arguments, {{{}}}}}}}", listed(streams));
  }

  std::string optional_address(size_t operand) {
    return operand < call_.operands.size() ? address(call_.operands[operand]) : "nullptr";
  }

  // "in, out, rows, length"
  std::string rows() {
    const Shape& sizes = call_.operands[0].sizes;
    return listed({address(call_.operands[0]), address(call_.result),
                   printer_.scalar(product({sizes.begin(), sizes.end() - 1})),
                   printer_.scalar(sizes.back())});
  }

  std::string matmul_text(const prim::Matmul& matmul) {
    const auto& operands = call_.operands;
    if (matmul.panel_width == 0)
      return format("matmul(call, {})", listed({view(operands[0]), view(operands[1]), result()}));
    return format("matmul_packed(call, {})",
                  listed({view(operands[0]), address(operands[1]), printer_.scalar(call_.result.sizes.back()),
                          result(), optional_address(2)}));
  }

  std::string convolution_text(const prim::Convolution& conv) {
    using Method = prim::Convolution::Method;
    const Shape& output = call_.result.sizes;
    const prim::Window& window = conv.window;
    const auto taps = call_.operands[1].sizes.begin() + (conv.method == Method::depthwise ? 1 : 2);
    const std::string geometry = format(
        "{{{}}}", listed({braced({taps[0], taps[1]}), braced({window.stride[0], window.stride[1]}),
                          braced(window.padding_before), braced({window.dilation[0], window.dilation[1]}),
                          braced({output[2], output[3]})}));
    const std::string input = view(call_.operands[0], {0, 2, 3, 1}), weights = address(call_.operands[1]);
    const std::string filters = printer_.scalar(output[1]);
    if (conv.method == Method::depthwise) {
      return format("depthwise_convolution(call, {})", listed({input, weights, geometry, result(),
                                                               printer_.scalar(call_.operands[1].sizes[0])}));
    }
    if (conv.method == Method::winograd) {
      const int tile = call_.operands[2].sizes[0].is(16) ? 2 : 4;
      const std::string forms = format("{{{}, {}, {}}}", tile, address(call_.operands[2]), weights);
      return format("winograd_convolution(call, {})", listed({input, forms, filters, geometry, result()}));
    }
    return format("convolution(call, {})", listed({input, weights, filters, std::to_string(conv.groups),
                                                   geometry, result(), optional_address(2)}));
  }

  std::string attention_text(const prim::Attention& attention) {
    const auto& operands = call_.operands;
    std::vector<std::string> fields{
        view(operands[0]), view(operands[1]), view(operands[2]), view(call_.result), "{}", "{}"};
    if (attention.mask)
      fields[routine_.buffers.at(operands[3].buffer).dtype == DType::boolean ? 4 : 5] = view(operands[3]);
    fields.push_back(printer_.scalar(cast(attention.scale, DType::f32)));
    fields.emplace_back(attention.is_causal ? "true" : "false");
    return format("attention(call, {{{}}})", listed(fields));
  }

  std::string host_call_text(const prim::HostCall& host) {
    using Kind = prim::HostCall::Kind;
    auto operand = call_.operands.begin();
    std::vector<std::string> arguments;
    for (const auto& [name, kind, item_count] : host.arguments) {
      std::vector fields{string_literal(name), std::to_string(static_cast<int>(kind)),
                         std::to_string(item_count)};
      if (kind != Kind::none && kind != Kind::list) {
        fields.insert(fields.end(),
                      {runtime_type(routine_.buffers.at(operand->buffer).dtype),
                       std::to_string(operand->sizes.size()), address(*operand),
                       "(const i64[])" + braced(operand->sizes.empty() ? Exprs{0} : operand->sizes)});
        ++operand;
      }
      arguments.push_back(format("{{{}}}", listed(fields)));
    }
    std::vector<std::string> outputs;
    for (const auto& [dtype, rank] : host.results)
      outputs.push_back(format("{{nullptr, {}, {}}}", runtime_type(dtype), rank));
    return format(
        "rt::call_operator(call, {{{}, (const rt::OperatorArgument[]){{{}}}, {}, (const rt::Leaf[]){{{}}}, "
        "{}, {}, {}}})",
        string_literal(host.name), arguments.empty() ? "{}" : listed(arguments), arguments.size(),
        listed(outputs), outputs.size(), address(*operand), address(call_.result));
  }

  const Routine& routine_;
  const step::LibraryCall& call_;
  Printer& printer_;
};

}  // namespace

std::string print_library_call(const Routine& routine, SourceText& out) {
  const auto& call = std::get<step::LibraryCall>(routine.step.action);
  if (call.epilogue) print_epilogue(routine, *call.epilogue, call.result.buffer, out);
  Printer printer(out);
  printer.open(routine_header);
  unpack_arguments(routine, printer);
  auto [text, header] = CallPrinter(routine, printer).text();
  out.line("if (!{}) return false;", text);
  finish_routine(routine, printer);
  printer.close();
  return header;
}

}  // namespace ingot::codegen
