// Variances, covariances and correlations.
#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/reductions/covariance.h"

namespace ingot::aten {
namespace {

Expr correction_of(const Call& call) {
  if (call.has("correction")) return cast(call.scalar("correction"), DType::f64);
  return real(!call.has("unbiased") || call.flag("unbiased") ? 1 : 0, DType::f64);
}

void add_spread(Registry& registry, std::string_view name, Spread spread) {
  const auto both = [=](const Call& call) {
    const Tensor x = float_tensor(call, "self");
    return spread_and_mean(x, reduction_of(call, x), correction_of(call), spread);
  };
  for (const std::string_view overload :
       {"(Tensor self, bool unbiased=True)",
        ".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)",
        ".correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False)"}) {
    registry.add(fmt::format("{}{} -> Tensor", name, overload),
                 [=](const Call& call) { return both(call)[0]; });
    registry.add(fmt::format("{}_mean{} -> (Tensor, Tensor)", name, overload), both);
  }
}

Tensor covariance_of(const Call& call) {
  const Tensor given = call.tensor("self");
  expect_rank(given, 0, 2, "self");
  const Tensor wide = cast(given, compute_type(float_type(given.dtype())));
  return covariance(
      wide.rank() == 2 ? wide : reshape(wide, {1, wide.numel()}), correction_of(call),
      {.frequency = call.optional_tensor("fweights"), .importance = call.optional_tensor("aweights")});
}

// One variable gives a number, not a matrix.
Tensor as_result(const Call& call, Tensor matrix) {
  const Tensor result = cast(matrix, float_type(call.tensor("self").dtype()));
  return call.builder().decide(result.size(0) == 1) ? reshape(result, {}) : result;
}

}  // namespace

void add_statistics(Registry& registry) {
  add_spread(registry, "var", Spread::variance);
  add_spread(registry, "std", Spread::deviation);
  registry.add(
      "cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None) -> Tensor",
      [](const Call& call) { return as_result(call, covariance_of(call)); });
  registry.add(
      "prims::var(Tensor inp, int[]? dims, float? correction=1, *, ScalarType? output_dtype=None) -> Tensor",
      [](const Call& call) {
        const Tensor x = float_tensor(call, "inp");
        return spread_and_mean(x, reduction_of(call, x, "dims"), correction_of(call), Spread::variance)[0];
      });
  registry.add("corrcoef(Tensor self) -> Tensor",
               [](const Call& call) { return as_result(call, correlation(covariance_of(call))); });
}

}  // namespace ingot::aten
