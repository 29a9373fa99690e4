// The families of mathematical operators, and what they share.
#pragma once

#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/graph/requirements.h"
#include "compiler/ops/products.h"
#include "compiler/ops/reductions/reductions.h"

namespace ingot::aten {

void add_activations(Registry& registry);
void add_arithmetic(Registry& registry);
void add_attention(Registry& registry);
void add_bessel_functions(Registry& registry);
void add_class_losses(Registry& registry);
void add_contractions(Registry& registry);
void add_dynamic_quantisation(Registry& registry);
void add_gradients(Registry& registry);
void add_logic(Registry& registry);
void add_losses(Registry& registry);
void add_matrix_products(Registry& registry);
void add_normalisations(Registry& registry);
void add_norms(Registry& registry);
void add_orthogonal_polynomials(Registry& registry);
void add_prims_arithmetic(Registry& registry);
void add_quantisation(Registry& registry);
void add_quantised_products(Registry& registry);
void add_random_numbers(Registry& registry);
void add_recurrent_layers(Registry& registry);
void add_reductions(Registry& registry);
void add_scans(Registry& registry);
void add_solvers(Registry& registry);
void add_special_functions(Registry& registry);
void add_spectra(Registry& registry);
void add_statistics(Registry& registry);
void add_torchao(Registry& registry);
void add_unary_functions(Registry& registry);

// Registration.

// The types that an operator takes. `to_float` takes all, and turns integers and booleans into float32.
enum class Domain : uint8_t { all, to_float, floats, numbers, integers, bits };
DType common_type(const Values& operands, Domain domain);

using Names = std::initializer_list<std::string_view>;
using Unary = std::function<Expr(Expr)>;
using Binary = std::function<Expr(Expr, Expr)>;

// Aliases and overloads that share `parameters` and give one tensor. A tensor parameter takes numbers too.
void add_alike(Registry& registry, Names names, std::string_view parameters, const Function& function);

void add_unary(Registry& registry, Names names, Domain domain, const Unary& formula);    // Of `self`.
void add_binary(Registry& registry, Names names, Domain domain, const Binary& formula);  // And `other`.

// Special functions are worked out in float64, whatever their operands' type.
Tensor in_double(const Call& call, Names arguments, const std::function<Expr(const Exprs&)>& formula);
void add_in_double(Registry& registry, Names names, const Unary& formula,
                   std::string_view parameter = "self");

// Arguments.

// A number or rank-0 tensor rounded to `type`, if that is a 16-bit float. `pointwise` does not round them.
Value rounded_to(const Value& operand, DType type);

Tensor float_tensor(const Call& call, std::string_view name);
void refuse_randomness(bool is_random);

// What a reduction's `dim` and `keepdim` ask for. No `dim`, or an empty one, means every axis.
Reduction reduction_of(const Call& call, Tensor x, std::string_view name = "dim");

}  // namespace ingot::aten
