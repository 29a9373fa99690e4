#include "compiler/ops/reductions/distances.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/products.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// |x - y|^2 = |x|^2 + |y|^2 - 2 x.y, which is fast and cancels for nearby points.
Tensor euclidean_by_product(Tensor x, Tensor y) {
  const int last = y.rank() - 1;
  const Tensor products = matmul(x, transpose(y, last - 1, last));
  const Tensor rows = sum_of_powers(x, 2, {{x.rank() - 1}, KeepDim::yes});
  const Tensor columns = transpose(sum_of_powers(y, 2, {{last}, KeepDim::yes}), last - 1, last);
  return elementwise({products, rows, columns},
                     [](const Exprs& v) { return sqrt(relu(v[1] + v[2] - (2 * v[0]))); });
}

}  // namespace

Tensor last_axis_norm(Tensor x, double order, KeepDim keep) {
  return vector_norm(x, order, {x.rank() == 0 ? Axes{} : Axes{x.rank() - 1}, keep});
}

Tensor distances_between(Tensor x, Tensor y, double order, Expr uses_product) {
  x.builder().require_equal(x.size(-1), y.size(-1), "the points' lengths");
  const auto by_product = [&] { return Tensors{euclidean_by_product(x, y)}; };
  const auto directly = [&] {
    return Tensors{last_axis_norm(unsqueeze(x, x.rank() - 1) - unsqueeze(y, y.rank() - 2), order)};
  };
  return x.builder().cond(uses_product, by_product, directly)[0];
}

Tensor distances_within(Tensor x, double order) {
  expect_rank(x, 2, 2, "input");
  const Expr rows = x.size(0);
  const Expr pairs = rows * (rows - 1) / 2;
  // Counted from the end, the pairs fill a triangle whose rows have lengths 1, 2, 3...
  const Tensor places = stored(x.builder().map({2, pairs}, [&](const Index& i) {
    const Expr from_end = pairs - 1 - i[1];
    const Expr row = cast((sqrt(cast((8 * relu(from_end)) + 1, DType::f64)) - 1) * 0.5, DType::index);
    return cast(select(i[0] == 0, rows - 2 - row, rows - 1 - from_end + (row * (row + 1) / 2)), DType::i32);
  }));
  const Tensor differences = x.builder().map({pairs, x.size(1)}, [&](const Index& i) {
    const auto point = [&](int which) {
      return widen(x.at({trusted(places.at({which, i[0]}), rows), i[1]}));
    };
    return point(0) - point(1);
  });
  return cast(last_axis_norm(differences, order), x.dtype());
}

Tensor cosine_similarity(Tensor x, Tensor y, const Reduction& over, Expr epsilon) {
  const Expr least = cast(epsilon, x.dtype());
  return elementwise({sum(x * y, over), vector_norm(x, 2, over), vector_norm(y, 2, over)},
                     [&](const Exprs& v) { return v[0] / max(v[1], least) / max(v[2], least); });
}

}  // namespace ingot
