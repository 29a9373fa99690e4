// The list of mathematical families, and their helpers for registration and arguments.
#include "compiler/frontends/aten/math_operators.h"

#include "compiler/frontends/aten/families.h"

namespace ingot::aten {
namespace {

bool is_in(Domain domain, DType type) {
  switch (domain) {
    case Domain::all:
    case Domain::to_float: return true;
    case Domain::floats: return is_float(type);
    case Domain::numbers: return type != DType::boolean;
    case Domain::integers: return is_integer(type);
    case Domain::bits: return !is_float(type);
  }
  INGOT_UNREACHABLE();
}

}  // namespace

void add_math_operators(Registry& registry) {
  for (const auto add_family : {add_activations,
                                add_arithmetic,
                                add_attention,
                                add_bessel_functions,
                                add_class_losses,
                                add_contractions,
                                add_dynamic_quantisation,
                                add_gradients,
                                add_logic,
                                add_losses,
                                add_matrix_products,
                                add_normalisations,
                                add_norms,
                                add_orthogonal_polynomials,
                                add_prims_arithmetic,
                                add_quantisation,
                                add_quantised_products,
                                add_random_numbers,
                                add_recurrent_layers,
                                add_reductions,
                                add_scans,
                                add_solvers,
                                add_special_functions,
                                add_spectra,
                                add_statistics,
                                add_torchao,
                                add_unary_functions}) {
    add_family(registry);
  }
}

DType common_type(const Values& operands, Domain domain) {
  const DType type = result_type(operands);
  if (!is_in(domain, type)) throw UserError("the operator is not defined for {}", name_of(type));
  return domain == Domain::to_float ? float_type(type) : type;
}

void add_alike(Registry& registry, Names names, std::string_view parameters, const Function& function) {
  for (const std::string_view name : names) {
    registry.add(fmt::format("{}({}) -> Tensor", name, parameters), function);
  }
}

void add_unary(Registry& registry, Names names, Domain domain, const Unary& formula) {
  add_alike(registry, names, "Tensor self", [=](const Call& call) {
    const Values operands{call["self"]};
    return pointwise(call.builder(), operands, common_type(operands, domain),
                     [&](const Exprs& x) { return formula(x[0]); });
  });
}

void add_binary(Registry& registry, Names names, Domain domain, const Binary& formula) {
  add_alike(registry, names, "Tensor self, Tensor other", [=](const Call& call) {
    const DType type = common_type({call["self"], call["other"]}, domain);
    return pointwise(call.builder(), {rounded_to(call["self"], type), rounded_to(call["other"], type)}, type,
                     [&](const Exprs& x) { return formula(x[0], x[1]); });
  });
}

Value rounded_to(const Value& operand, DType type) {
  if (!is_half(type)) return operand;
  if (const Expr* number = operand.as<Expr>()) return cast(*number, type);
  const Tensor* tensor = operand.as<Tensor>();
  return tensor != nullptr && tensor->rank() == 0 ? Value(cast(*tensor, type)) : operand;
}

Tensor float_tensor(const Call& call, std::string_view name) {
  const Tensor x = call.tensor(name);
  if (!is_float(x.dtype())) throw UserError("{} must hold floats, but is {}", name, name_of(x.dtype()));
  return x;
}

void refuse_randomness(bool is_random) {
  if (is_random) {
    throw UserError(
        "it draws random numbers for training, which is not supported; call eval() before exporting");
  }
}

}  // namespace ingot::aten
