// A custom operator as a call of the host's function. Its results lie side by side in one tensor.
#include <algorithm>

#include "compiler/frontends/pt2/interpreter.h"
#include "compiler/frontends/pt2/origin.h"
#include "compiler/graph/compose.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

using Kind = prim::HostCall::Kind;

Tensor number_tensor(Builder& builder, Expr number) {
  return full(builder, {}, is_float(number.dtype()) ? cast(number, DType::f64) : number);
}

Tensor list_tensor(Builder& builder, const Exprs& numbers) {
  return builder.map({std::ssize(numbers)}, [&](const Index& index) {
    Expr value = numbers[0];
    for (int i = 1; i < std::ssize(numbers); ++i) value = select(index[0] == i, numbers[i], value);
    return value;
  });
}

void add_argument(prim::HostCall& call, const std::string& name, const Argument& argument,
                  const Interpreter& interpreter) {
  Builder& builder = interpreter.builder();
  const auto add = [&](Kind kind, Tensor value) {
    call.arguments.push_back({name, kind});
    call.operands.push_back(value.id());
  };
  if (const auto* list = argument.as<Arguments>()) {
    call.arguments.push_back({name, Kind::list, static_cast<int>(list->size())});
    for (const Argument& item : *list) add_argument(call, name, item, interpreter);
    return;
  }
  if (const auto* text = argument.as<std::string>()) {
    return add(Kind::text, builder.constant(Bytes(*text), DType::u8, {std::ssize(*text)}));
  }
  const Slot slot = interpreter.slot_of(argument);
  if (const auto* alias = std::get_if<Alias>(&slot)) return add(Kind::tensor, alias->read());
  if (const auto* number = std::get_if<Expr>(&slot))
    return add(Kind::number, number_tensor(builder, *number));
  if (argument.as<std::monostate>() == nullptr) {
    throw UserError("argument '{}' is not a tensor, a number, a string, None or a list of them", name);
  }
  call.arguments.push_back({name, Kind::none});
}

struct Result {
  const TensorMeta* meta;
  DType dtype;
  Shape shape;
  Expr offset;  // In bytes.
};

// Also gives the bytes of all.
std::vector<Result> lay_out_results(const ExportedNode& node, const Interpreter& interpreter, Expr& bytes) {
  std::vector<Result> results;
  for (const Argument* output : leaves_of(node.outputs)) {
    const TensorMeta* meta = interpreter.graph().meta_of(*output);
    if (meta == nullptr) break;
    Result& result = results.emplace_back(Result{meta, meta->supported_dtype(), {}, bytes});
    for (const Recorded& size : meta->sizes) result.shape.push_back(interpreter.symbols().evaluate(size));
    if (std::ranges::any_of(result.shape, &Expr::is_null)) {
      throw UserError("the sizes of a custom operator's results must not depend on data");
    }
    bytes = bytes + ceil_div(product(result.shape) * byte_size(result.dtype), 64) * 64;
  }
  if (results.empty() || results.size() != leaves_of(node.outputs).size()) {
    throw UserError(
        "a custom operator must return tensors and nothing else, and must not mutate its arguments");
  }
  return results;
}

Expr element_of(Tensor whole, const Result& result, Expr position) {
  const int width = byte_size(result.dtype);
  if (whole.dtype() == result.dtype) return whole.at({result.offset / width + position});
  // Results of several types are held as bytes.
  const DType word = width == 1 ? DType::u8 : width == 2 ? DType::u16 : width == 4 ? DType::u32 : DType::u64;
  Expr bits = integer(0, word);
  for (int byte = 0; byte < width; ++byte) {
    const Expr part = cast(whole.at({result.offset + position * width + byte}), word);
    bits = bits | apply(Op::shift_left, {part, integer(8 * byte, word)});
  }
  return result.dtype == DType::boolean ? bits != 0 : bit_cast(bits, result.dtype);
}

}  // namespace

Slots call_custom_operator(const CustomOperator& custom, const ExportedNode& node,
                           const Interpreter& interpreter) {
  Builder& builder = interpreter.builder();
  prim::HostCall call{.name = custom.name};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    add_argument(call, printable(node.input_names.at(i)), node.inputs[i], interpreter);
  }
  Expr bytes = 0;
  const std::vector<Result> results = lay_out_results(node, interpreter, bytes);
  Exprs layout;
  for (const Result& result : results) {
    call.results.push_back({result.dtype, static_cast<int>(result.shape.size())});
    layout = joined(layout, inserted(result.shape, 0, result.offset));
  }
  call.operands.push_back(list_tensor(builder, layout).id());

  const bool is_uniform =
      std::ranges::count(results, results[0].dtype, &Result::dtype) == std::ssize(results);
  const DType type = is_uniform ? results[0].dtype : DType::u8;
  const Tensor whole = builder.append(std::move(call), {bytes / byte_size(type)}, type);
  Slots slots;
  for (const Result& result : results) {
    const auto element = [&](const Index& index) {
      return element_of(whole, result, flatten_index(index, result.shape));
    };
    slots.emplace_back(Alias(builder.map(result.shape, element), result.meta));
  }
  return slots;
}

}  // namespace ingot::pt2
