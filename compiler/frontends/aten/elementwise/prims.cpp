// The arithmetic of the `prims` namespace, which some decompositions leave behind.
#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

// Registers prims::`name` as the operator `original`, whose arguments are taken by position.
void add_alias(Registry& registry, std::string_view name, Names parameters, const std::string& original) {
  std::string listed;
  for (const std::string_view parameter : parameters) listed += fmt::format("Tensor {}, ", parameter);
  const std::vector<std::string_view> names = parameters;
  add_alike(registry, {fmt::format("prims::{}", name)}, listed, [=](const Call& call) {
    const Operator target = aten::registry().find(original).value();
    std::map<std::string, Value, std::less<>> arguments;
    for (size_t i = 0; i < target.parameters.size(); ++i) {
      const Parameter& parameter = target.parameters[i];
      arguments[parameter.name] = i < names.size() ? call[names[i]] : parameter.default_value.value();
    }
    return target.function(Call(call.builder(), std::move(arguments)));
  });
}

void add_unary_aliases(Registry& registry) {
  for (const std::string name :
       {"abs",      "acos",   "acosh",   "asin",  "asinh", "atan", "atanh", "bitwise_not", "ceil",
        "cos",      "cosh",   "digamma", "erf",   "erfc",  "exp",  "exp2",  "expm1",       "floor",
        "isfinite", "lgamma", "log",     "log10", "log1p", "log2", "neg",   "reciprocal",  "round",
        "rsqrt",    "sign",   "signbit", "sin",   "sinh",  "sqrt", "tan",   "tanh",        "trunc"}) {
    add_alias(registry, name, {"self"}, name + ".default");
  }
  for (const std::string name : {"bessel_j0", "bessel_j1", "erfcx", "ndtri", "spherical_bessel_j0"}) {
    add_alias(registry, name, {"self"}, "special_" + name + ".default");
  }
  for (const std::string name : {"i0", "i0e", "i1", "i1e"}) {
    add_alias(registry, "bessel_" + name, {"self"}, "special_" + name + ".default");
  }
  add_alias(registry, "erf_inv", {"self"}, "erfinv.default");
  add_alias(registry, "frexp", {"self"}, "frexp.Tensor");
}

void add_binary_aliases(Registry& registry) {
  const auto add = [&](std::string_view name, const std::string& original) {
    add_alias(registry, name, {"self", "other"}, original);
  };
  for (const std::string name : {"add", "bitwise_and", "bitwise_or", "bitwise_xor", "eq", "fmod", "ge", "gt",
                                 "le", "lt", "mul", "ne", "remainder", "sub"}) {
    add(name, name + ".Tensor");
  }
  for (const std::string name :
       {"atan2", "fmax", "fmin", "gcd", "hypot", "igamma", "igammac", "maximum", "minimum", "nextafter"}) {
    add(name, name + ".default");
  }
  add("pow", "pow.Tensor_Tensor");
  add("shift_left", "bitwise_left_shift.Tensor");
  add("shift_right_arithmetic", "bitwise_right_shift.Tensor");
  add("zeta", "special_zeta.default");
}

void add_reduction(Registry& registry, std::string_view name, Reducer reducer) {
  registry.add(
      fmt::format("prims::{}(Tensor inp, int[]? dims, *, ScalarType? output_dtype=None) -> Tensor", name),
      [=](const Call& call) {
        const Tensor x = call.tensor("inp");
        const Reduction over = reduction_of(call, x, "dims");
        const bool is_extreme = reducer == Reducer::min || reducer == Reducer::max;
        return is_extreme ? extreme(reducer, x, over) : reduce(reducer, x, over.axes, over.keep);
      });
}

}  // namespace

void add_prims_arithmetic(Registry& registry) {
  add_unary_aliases(registry);
  add_binary_aliases(registry);
  add_alias(registry, "where", {"pred", "a", "b"}, "where.self");
  add_reduction(registry, "sum", Reducer::sum);
  add_reduction(registry, "prod", Reducer::product);
  add_reduction(registry, "amax", Reducer::max);
  add_reduction(registry, "amin", Reducer::min);
}

}  // namespace ingot::aten
