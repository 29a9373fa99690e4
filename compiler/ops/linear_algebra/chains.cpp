#include "compiler/ops/linear_algebra/chains.h"

#include "compiler/graph/compose.h"
#include "compiler/ops/checks.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/linear_algebra/solvers.h"
#include "compiler/ops/products.h"

namespace ingot {
namespace {

Tensor positive_power(Tensor x, int64_t exponent) {
  if (exponent == 1) return x;
  const Tensor half = positive_power(x, exponent / 2);
  return exponent % 2 == 0 ? matmul(half, half) : matmul(matmul(half, half), x);
}

}  // namespace

Tensor chain_product(Tensors factors) {
  if (factors.empty()) throw UserError("there is nothing to multiply");
  const auto growth = [&](size_t left) {
    if (factors[left].rank() != 2 || factors[left + 1].rank() != 2) return -infinity;
    const Expr inner = factors[left].size(1);
    const Expr example = at_example((factors[left].size(0) * factors[left + 1].size(1)) -
                                    factors[left].numel() - (inner * factors[left + 1].size(1)));
    return example.is_null() ? 0 : example.as_float().value_or(0);
  };
  while (factors.size() > 1) {
    size_t best = 0;
    for (size_t left = 1; left + 1 < factors.size(); ++left) {
      if (growth(left) < growth(best)) best = left;
    }
    factors[best] = matmul(factors[best], factors[best + 1]);
    factors.erase(factors.begin() + static_cast<ptrdiff_t>(best) + 1);
  }
  return factors[0];
}

Tensor matrix_power(Tensor x, int64_t exponent) {
  expect_rank(x, 2, any_rank, "input");
  x.builder().require_equal(x.size(-2), x.size(-1), "the sides of a matrix that is raised to a power");
  if (exponent < 0) return positive_power(inverse(x), -std::max(exponent, -Interval::highest));
  if (exponent > 0) return positive_power(x, exponent);
  return x.builder().map(x.shape(),
                         [&](const Index& i) { return cast(i[x.rank() - 2] == i.back(), x.dtype()); });
}

}  // namespace ingot
