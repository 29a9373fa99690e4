#include "compiler/ops/reductions/covariance.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/products.h"
#include "compiler/ops/reductions/reductions.h"

namespace ingot {
namespace {

// A weight for each observation, or ones.
Tensor observation_weights(const std::optional<Tensor>& given, std::string_view name, Tensor x) {
  if (!given) return full(x.builder(), {x.size(1)}, real(1, x.dtype()));
  const Tensor weights = cast(*given, x.dtype());
  require_shape(weights, {x.size(1)}, name);
  x.builder().check(weights.shape(), [&](const Index& i) { return weights.at(i) >= 0; }, {},
                    {fmt::format("{} cannot be negative", name)});
  return weights;
}

}  // namespace

Tensor covariance(Tensor x, Expr correction, const ObservationWeights& given) {
  const Tensor importance = observation_weights(given.importance, "aweights", x);
  const Tensor weights = observation_weights(given.frequency, "fweights", x) * importance;
  const Tensor total = sum_all(weights);
  const Expr is_empty = x.size(1) == 0;
  x.builder().check({}, [&](const Index&) { return total.at({}) != 0 || is_empty; }, {},
                    {"the weights add up to zero"});
  const Tensor centred = x - (sum(x * weights, {{1}, KeepDim::yes}) / total);
  correction = cast(correction, x.dtype());
  const Tensor freedom = elementwise(total, sum_all(weights * importance), [&](Expr all, Expr weighted) {
    return relu(all - (correction * (weighted / all)));
  });
  return matmul(centred, transpose(centred * weights, 0, 1)) / freedom;
}

Tensor correlation(Tensor covariances) {
  return covariances.builder().map(covariances.shape(), [&](const Index& i) {
    const auto deviation = [&](Expr variable) { return sqrt(covariances.at({variable, variable})); };
    return max(min(covariances.at(i) / deviation(i[0]) / deviation(i[1]), 1), -1);
  });
}

}  // namespace ingot
