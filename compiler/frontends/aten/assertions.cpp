// Assertions about numbers and tensors, which become guards and checks.
#include "compiler/frontends/aten/assertions.h"

#include <fmt/core.h>

#include "compiler/frontends/aten/families.h"
#include "compiler/graph/requirements.h"

namespace ingot::aten {
namespace {

Value assert_range(const Call& call, Expr least) {
  const Expr size = call.size("size");
  if (call.has("min")) least = call.size("min");
  if (!least.is_null()) require_stated(call.builder(), size >= least, "the program asserts");
  if (call.has("max")) require_stated(call.builder(), size <= call.size("max"), "the program asserts");
  return {};
}

Value assert_tensor(const Call& call) {
  const Tensor x = call.tensor("self");
  const std::string text =
      call.has("assert_msg") ? "assertion failed: " + call.string("assert_msg") : "an assertion failed";
  call.builder().check(x.shape(), [&](const Index& index) { return cast(x.at(index), DType::boolean); }, {},
                       {text});
  return {};
}

}  // namespace

void require_stated(Builder& builder, Expr condition, std::string_view lead) {
  const std::string stated = condition.is_constant() ? "a condition that never holds" : to_string(condition);
  builder.require(condition, with_symbols(fmt::format("{} {}", lead, stated), condition));
}

void add_assertions(Registry& registry) {
  // The message that export writes speaks of its own symbols, which the user has never seen.
  registry.add("_assert_scalar(Scalar self, str assert_msg) -> ()", [](const Call& call) {
    require_stated(call.builder(), cast(call.scalar("self"), DType::boolean), "the program asserts");
    return Value();
  });
  registry.add("sym_constrain_range(Scalar size, *, int? min=None, int? max=None) -> ()",
               [](const Call& call) { return assert_range(call, {}); });
  registry.add("sym_constrain_range_for_size(Scalar size, *, int? min=None, int? max=None) -> ()",
               [](const Call& call) { return assert_range(call, 0); });
  // Export has put its result into the nodes that use it.
  registry.add("promote_types(ScalarType type1, ScalarType type2) -> ()",
               [](const Call&) { return Value(); });
  // A library must not write to its host's output.
  registry.add("_print(str s) -> ()", [](const Call&) { return Value(); });
  registry.add({"_assert_async(Tensor self) -> ()", "_assert_async.msg(Tensor self, str assert_msg) -> ()"},
               assert_tensor);
}

}  // namespace ingot::aten
