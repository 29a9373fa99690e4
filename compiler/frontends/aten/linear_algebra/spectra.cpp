// Singular values and symmetric eigenvalues, ranks and pseudo-inverses.
#include "compiler/ops/linear_algebra/spectra.h"

#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

// Without a relative cutoff, and without a positive absolute one, it is the type's precision times the size.
Cutoff cutoff_of(const Call& call, Tensor x) {
  Builder& builder = call.builder();
  const auto given = [&](Names names) -> std::optional<Tensor> {
    for (const std::string_view name : names) {
      if (!call.has(name)) continue;
      const Expr* number = call[name].as<Expr>();
      return number != nullptr ? full(builder, {}, cast(*number, DType::f64)) : call.tensor(name);
    }
    return std::nullopt;
  };
  const Tensor zero = zeros(builder, {}, DType::f64), absolute = given({"atol", "tol"}).value_or(zero);
  if (const auto relative = given({"rtol", "rcond"})) return {absolute, *relative};
  if (call.has("tol")) return {absolute, zero};
  const Expr usual =
      cast(max(x.size(-2), x.size(-1)), DType::f64) * (x.dtype() == DType::f32 ? 0x1p-23 : 0x1p-52);
  return {absolute, elementwise(absolute, [&](Expr limit) { return choose(limit > 0, 0, usual); })};
}

Function with_cutoff(Tensor (*function)(Tensor, const Cutoff&)) {
  return [function](const Call& call) {
    const Tensor x = call.tensor(call.has("input") ? "input" : "self");
    expect_matrices(x);
    return function(call.has("hermitian") && call.flag("hermitian") ? from_lower_triangle(x) : x,
                    cutoff_of(call, x));
  };
}

Tensors decompose(const Call& call) {
  const Tensor x = call.tensor("A"), nothing = zeros(call.builder(), {0}, x.dtype());
  if (call.has("compute_uv") && !call.flag("compute_uv")) return {nothing, singular_values(x), nothing};
  const Tensors found = singular_decomposition(x, call.flag("full_matrices"));
  return {found[0], found[1], transposed(found[2])};
}

Tensors old_decompose(const Call& call) {
  const Tensor x = call.tensor("self");
  if (call.flag("compute_uv")) return singular_decomposition(x, !call.flag("some"));
  const Tensor values = singular_values(x);
  const auto blank = [&](Expr side) {
    return zeros(call.builder(), joined(batch_shape(x), {side, side}), x.dtype());
  };
  return {blank(x.size(-2)), values, blank(x.size(-1))};
}

Tensors eigensystem(const Call& call, std::string_view name, bool wants_vectors) {
  const Tensor x = call.tensor(name);
  const bool is_upper = call.string("UPLO") == "U" || call.string("UPLO") == "u";
  const Tensors found =
      symmetric_eigensystem(from_lower_triangle(is_upper ? transposed(x) : x), wants_vectors);
  return {found[0], wants_vectors ? found[1] : zeros(call.builder(), {0}, x.dtype())};
}

}  // namespace

void add_spectra(Registry& registry) {
  registry.add("linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor",
               [](const Call& call) { return singular_values(call.tensor("A")); });
  registry.add(
      "linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None) -> (Tensor, Tensor, Tensor)",
      decompose);
  registry.add(
      "_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, *, str? driver=None) -> "
      "(Tensor, Tensor, Tensor)",
      decompose);
  registry.add("svd(Tensor self, bool some=True, bool compute_uv=True) -> (Tensor, Tensor, Tensor)",
               old_decompose);
  registry.add("linalg_eigvalsh(Tensor self, str UPLO=\"L\") -> Tensor",
               [](const Call& call) { return eigensystem(call, "self", false)[0]; });
  registry.add("linalg_eigh(Tensor self, str UPLO=\"L\") -> (Tensor, Tensor)",
               [](const Call& call) { return eigensystem(call, "self", true); });
  registry.add("_linalg_eigh(Tensor A, str UPLO=\"L\", bool compute_v=True) -> (Tensor, Tensor)",
               [](const Call& call) { return eigensystem(call, "A", call.flag("compute_v")); });
  const auto add = [&](std::string_view name, std::string_view parameters, const Function& function) {
    add_alike(registry, {name}, fmt::format("{}, bool hermitian=False", parameters), function);
  };
  const Function invert = with_cutoff(pseudo_inverse), count = with_cutoff(matrix_rank);
  add("linalg_pinv", "Tensor self, float rcond", invert);
  add("linalg_pinv.rcond_tensor", "Tensor self, Tensor rcond", invert);
  add("linalg_pinv.atol_rtol_float", "Tensor self, *, float? atol=None, float? rtol=None", invert);
  add("linalg_pinv.atol_rtol_tensor", "Tensor self, *, Tensor? atol=None, Tensor? rtol=None", invert);
  add_alike(registry, {"pinverse"}, "Tensor self, float rcond=1e-15", invert);
  add("linalg_matrix_rank", "Tensor self, float tol", count);
  add("linalg_matrix_rank.tol_tensor", "Tensor input, Tensor tol", count);
  add("linalg_matrix_rank.atol_rtol_float", "Tensor self, *, float? atol=None, float? rtol=None", count);
  add("linalg_matrix_rank.atol_rtol_tensor", "Tensor input, *, Tensor? atol=None, Tensor? rtol=None", count);
}

}  // namespace ingot::aten
