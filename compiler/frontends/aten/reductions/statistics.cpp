// Variances, covariances and correlations.
#include "compiler/frontends/aten/math_operators.h"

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

// A weight for each observation, or ones.
Tensor observation_weights(const Call& call, std::string_view name, Tensor x) {
  if (!call.has(name)) return full(call.builder(), {x.size(1)}, real(1, x.dtype()));
  const Tensor weights = cast(call.tensor(name), x.dtype());
  require_shape(weights, {x.size(1)}, name);
  call.builder().check(weights.shape(), [&](const Index& i) { return weights.at(i) >= 0; }, {},
                       {fmt::format("{} cannot be negative", name)});
  return weights;
}

// Always a matrix, in the compute type.
Tensor covariance(const Call& call) {
  const Tensor given = call.tensor("self");
  expect_rank(given, 0, 2, "self");
  const Tensor wide = cast(given, compute_type(float_type(given.dtype())));
  const Tensor x = wide.rank() == 2 ? wide : reshape(wide, {1, wide.numel()});
  const Tensor importance = observation_weights(call, "aweights", x);
  const Tensor weights = observation_weights(call, "fweights", x) * importance;
  const Tensor total = sum_all(weights);
  const Expr is_empty = x.size(1) == 0;
  call.builder().check({}, [&](const Index&) { return total.at({}) != 0 || is_empty; }, {},
                       {"the weights add up to zero"});
  const Tensor centred = x - (sum(x * weights, {{1}, KeepDim::yes}) / total);
  const Expr correction = cast(correction_of(call), x.dtype());
  const Tensor freedom = elementwise(total, sum_all(weights * importance), [&](Expr all, Expr weighted) {
    return relu(all - (correction * (weighted / all)));
  });
  return matmul(centred, transpose(centred * weights, 0, 1)) / freedom;
}

// One variable gives a number, not a matrix.
Tensor as_result(const Call& call, Tensor matrix) {
  const Tensor result = cast(matrix, float_type(call.tensor("self").dtype()));
  return call.builder().decide(result.size(0) == 1) ? reshape(result, {}) : result;
}

Value correlation(const Call& call) {
  const Tensor c = covariance(call);
  return as_result(call, call.builder().map(c.shape(), [&](const Index& i) {
    return max(min(c.at(i) / sqrt(c.at({i[0], i[0]})) / sqrt(c.at({i[1], i[1]})), 1), -1);
  }));
}

}  // namespace

void add_statistics(Registry& registry) {
  add_spread(registry, "var", Spread::variance);
  add_spread(registry, "std", Spread::deviation);
  registry.add(
      "cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None) -> Tensor",
      [](const Call& call) { return as_result(call, covariance(call)); });
  registry.add(
      "prims::var(Tensor inp, int[]? dims, float? correction=1, *, ScalarType? output_dtype=None) -> Tensor",
      [](const Call& call) {
        const Tensor x = float_tensor(call, "inp");
        return spread_and_mean(x, reduction_of(call, x, "dims"), correction_of(call), Spread::variance)[0];
      });
  registry.add("corrcoef(Tensor self) -> Tensor", correlation);
}

}  // namespace ingot::aten
