// Sequences of a length that is known at compile time, and optional values that are known to be there or not.
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/shapes/slicing.h"

namespace ingot::onnx {
namespace {

// `places` is the length, or one more where the end is a place too.
int64_t position_of(const Call& call, size_t input, int64_t length, int64_t places) {
  const int64_t given = call.has(input)
                            ? call.builder().require_static(call.size(input), "a position in a sequence")
                            : places - 1;
  if (given < -length || given >= places)
    throw UserError("a sequence of {} has no position {}", length, given);
  return given < 0 ? given + length : given;
}

Value split_to_sequence(const Call& call) {
  const Tensor x = call.tensor(0);
  const int axis = call.axis(x.rank(), 0);
  const bool keeps_axis = call.flag("keepdims", true);
  if (!call.has(1)) return {keeps_axis ? split_every(x, axis, 1) : unstacked(x, axis)};
  return {call.tensor(1).rank() == 0 ? split_every(x, axis, call.size(1))
                                     : split_by_lengths(x, axis, call.sizes(1))};
}

Tensor concat_sequence(const Call& call) {
  Tensors parts = call.value(0).sequence();
  expect(!parts.empty(), "the sequence is empty");
  const bool stacks = call.flag("new_axis");
  const int rank = parts[0].rank(), axis = call.axis(rank + (stacks ? 1 : 0), 0);
  for (Tensor& part : parts) {
    require_same_type(parts[0], part);
    expect_rank(part, rank, rank, "a part");
    if (stacks) part = unsqueeze(part, axis);
  }
  return concatenate(parts, axis);
}

}  // namespace

void add_sequences(Registry& registry) {
  registry.add("SplitToSequence", split_to_sequence);
  registry.add("ConcatFromSequence", concat_sequence);
  registry.add("SequenceConstruct", [](const Call& call) { return Value{call.tensors()}; });
  registry.add("SequenceEmpty", [](const Call& call) {
    call.ignore({"dtype"});
    return Value{Tensors()};
  });
  registry.add("SequenceLength",
               [](const Call& call) { return full(call.builder(), {}, call.value(0).sequence().size()); });
  registry.add("SequenceAt", [](const Call& call) {
    const Tensors& items = call.value(0).sequence();
    return items[position_of(call, 1, std::ssize(items), std::ssize(items))];
  });
  registry.add("SequenceInsert", [](const Call& call) {
    Tensors items = call.value(0).sequence();
    items.insert(items.begin() + position_of(call, 2, std::ssize(items), std::ssize(items) + 1),
                 call.tensor(1));
    return Value{items};
  });
  registry.add("SequenceErase", [](const Call& call) {
    Tensors items = call.value(0).sequence();
    items.erase(items.begin() + position_of(call, 1, std::ssize(items), std::ssize(items)));
    return Value{items};
  });
  registry.add("Optional", [](const Call& call) {
    call.ignore({"type"});
    return call.has(0) ? call.value(0) : Value();
  });
  registry.add("OptionalHasElement",
               [](const Call& call) { return full(call.builder(), {}, boolean(call.has(0))); });
  registry.add("OptionalGetElement", [](const Call& call) { return call.value(0); });
}

}  // namespace ingot::onnx
