#include "compiler/ops/linear_algebra/solvers.h"

#include <cmath>

#include "compiler/ops/composites/matrix_operation.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/products.h"
#include "compiler/ops/reductions/reductions.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// U's diagonal, negated at each swap.
Tensor signed_diagonal(const Lu& lu) {
  const Tensor diagonal = diagonals(lu.factors);
  return diagonal.builder().map(diagonal.shape(), [&](const Index& i) {
    return select(lu.pivots.at(i) == cast(i.back(), DType::i64), diagonal.at(i), -diagonal.at(i));
  });
}

Tensor fold_last(Reducer reducer, Tensor x) { return reduce(reducer, x, {x.rank() - 1}, KeepDim::no); }

Tensors solve_by_steps(const Application& application) {
  const Tensor a = application.operand(0), b = application.operand(1);
  const MatrixOperation::Options options = application.operation<MatrixOperation>().options();
  const Expr size = b.size(-2).is_constant() ? b.size(-2) : a.size(-1);
  return repeat_along_side(size, {b}, [&](Expr step, const Tensors& state) {
    const Tensor x = state[0];
    const Expr k = options.is_upper ? size - 1 - step : step;
    const Tensor solved = for_each_matrix(x, {x.size(-1)}, [&](const Place& at) {
      const Expr rest = at.of(x, {k, at.column()});
      return options.has_unit_diagonal ? rest : rest / at.of(a, {k, k});
    });
    return Tensors{for_each_matrix(x, last_of(x.shape(), 2), [&](const Place& at) {
      const Expr own = at.of(x, {at.row(), at.column()}), known = at.of(solved, {at.column()});
      const Expr is_left = options.is_upper ? at.row() < k : at.row() > k;
      return select(is_left, own - at.of(a, {at.row(), k}) * known, select(at.row() == k, known, own));
    })};
  });
}

}  // namespace

Tensor solve_triangular(Tensor a, Tensor b, Triangle part, bool has_unit_diagonal) {
  require_square(a);
  std::tie(a, b) = with_common_batch(a, b);
  a.builder().require_equal(a.size(-1), b.size(-2), "the rows of the two sides");
  const MatrixOperation::Options options{.is_upper = part == Triangle::upper,
                                         .has_unit_diagonal = has_unit_diagonal};
  return apply_to_matrices({MatrixOperation::Method::solve_triangular, options, solve_by_steps}, {a, b},
                           {{b.shape(), b.dtype()}})[0];
}

Tensor solve_factored(const Lu& lu, Tensor b, bool is_transposed) {
  Builder& builder = b.builder();
  require_square(lu.factors);
  b = with_common_batch(lu.factors, b).second;
  const Expr size = builder.require_equal(lu.factors.size(-1), b.size(-2), "the rows of the two sides");
  const Tensor order = broadcast_to(row_order(lu.pivots, size), first_of(b.shape(), b.rank() - 1));
  const auto ordered = [&](const Index& i) {
    return with(i, b.rank() - 2, trusted(order.at(first_of(i, b.rank() - 1)), size));
  };
  if (!is_transposed) {
    const Tensor halfway = solve_triangular(lu.factors, view(b, b.shape(), ordered), Triangle::lower, true);
    return solve_triangular(lu.factors, halfway, Triangle::upper);
  }
  const Tensor factors = transposed(lu.factors);
  const Tensor x =
      solve_triangular(factors, solve_triangular(factors, b, Triangle::lower), Triangle::upper, true);
  return builder.scatter(zeros(builder, x.shape(), x.dtype()), x.shape(), {.is_unique = true},
                         [&](const Index& i) { return Write{ordered(i), x.at(i)}; });
}

Tensor singularity(const Lu& lu) {
  return first_failure(lu.factors, [](Expr pivot) { return pivot == 0; });
}

void check_regular(const Lu& lu) {
  const Tensor diagonal = diagonals(lu.factors);
  diagonal.builder().check(diagonal.shape(), [&](const Index& i) { return diagonal.at(i) != 0; }, {},
                           {"the matrix is singular"});
}

Tensor inverse(Tensor x) {
  require_square(x);
  const Lu lu = lu_factor(x);
  check_regular(lu);
  return solve_factored(lu, identities(x, x.size(-1), x.size(-1)));
}

Tensor determinant(const Lu& lu) { return fold_last(Reducer::product, signed_diagonal(lu)); }

Tensors sign_and_log_determinant(const Lu& lu) {
  const Tensor diagonal = signed_diagonal(lu);
  const auto sign = [](Expr v) { return cast(v > 0, v.dtype()) - cast(v < 0, v.dtype()); };
  return {fold_last(Reducer::product, elementwise(diagonal, sign)),
          fold_last(Reducer::sum, elementwise(diagonal, [](Expr v) { return log(abs(v)); }))};
}

// Each matrix is halved until its norm is at most 1, where Taylor's series is short, and then squared back.
Tensor matrix_exponential(Tensor x) {
  constexpr int group = 4, groups = 5, most_halvings = 1024;
  require_square(x);
  Builder& builder = x.builder();
  const Tensor wide = cast(x, DType::f64), one = identities(wide, x.size(-1), x.size(-1));
  const Tensor sums = vector_norm(wide, 1, {{x.rank() - 2}, KeepDim::yes});
  const Tensor halvings =
      elementwise(reduce(Reducer::max, sums, {x.rank() - 1}, KeepDim::yes), [](Expr norm) {
        return choose(norm > 1 && is_finite(norm), apply(Op::ceil, {apply(Op::log2, {norm})}), 0);
      });
  const Tensor small =
      elementwise(wide, halvings, [](Expr v, Expr count) { return v * apply(Op::exp2, {-count}); });
  Tensors powers{one, small};
  while (powers.size() <= group) powers.push_back(matmul(powers.back(), small));
  // Horner's rule in the highest power, after Paterson and Stockmeyer.
  Tensor series;
  for (int first = group * (groups - 1); first >= 0; first -= group) {
    const auto rest =
        first == group * (groups - 1) ? std::nullopt : std::optional(matmul(powers[group], series));
    series = stored(builder.map(wide.shape(), [&](const Index& i) {
      Expr total = rest ? rest->at(i) : real(0, DType::f64);
      for (int k = group - 1; k >= 0; --k) total = total + powers[k].at(i) * (1 / std::tgamma(first + k + 1));
      return total;
    }));
  }
  const Tensor most = reduce(Reducer::max, cast(halvings, DType::i64), identity_order(x.rank()), KeepDim::no);
  const Expr count = builder.item(elementwise(most, relu), "squarings", {0, most_halvings});
  return cast(repeat_steps(count, {series},
                           [&](Expr step, const Tensors& power) {
                             return Tensors{elementwise(
                                 {halvings, matmul(power[0], power[0]), power[0]}, [&](const Exprs& v) {
                                   return select(cast(step, DType::f64) < v[0], v[1], v[2]);
                                 })};
                           })[0],
              x.dtype());
}

}  // namespace ingot
