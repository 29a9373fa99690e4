#include "compiler/ops/linear_algebra/matrices.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

bool is_short(Expr side) {
  constexpr int64_t longest = 8;
  return side.is_constant() && side.range().high <= longest;
}

}  // namespace

void expect_matrices(Tensor x) {
  expect_rank(x, 2, any_rank, "the input");
  if (x.dtype() != DType::f32 && x.dtype() != DType::f64)
    throw UserError("the matrices must hold float32 or float64, not {}", name_of(x.dtype()));
}

void require_square(Tensor x) {
  expect_matrices(x);
  x.builder().require_equal(x.size(-2), x.size(-1), "the sides of a square matrix");
}

Shape batch_shape(Tensor x) { return first_of(x.shape(), x.rank() - 2); }

Tensor transposed(Tensor x) {
  expect_matrices(x);
  return transpose(x, x.rank() - 2, x.rank() - 1);
}

Tensor identities(Tensor like, Expr rows, Expr columns) {
  return like.builder().map(joined(batch_shape(like), {rows, columns}),
                            [&](const Index& i) { return cast(i[i.size() - 2] == i.back(), like.dtype()); });
}

Tensor diagonals(Tensor x) { return diagonal_of(x, 0, x.rank() - 2, x.rank() - 1); }

std::pair<Tensor, Tensor> with_common_batch(Tensor a, Tensor b) {
  expect_matrices(a);
  expect_matrices(b);
  expect(a.dtype() == b.dtype(), "the matrices differ in type");
  const Shape batch = broadcast_shapes(a.builder(), batch_shape(a), batch_shape(b));
  const auto stretched = [&](Tensor x) { return broadcast_to(x, joined(batch, last_of(x.shape(), 2))); };
  return {stretched(a), stretched(b)};
}

Expr Place::of(Tensor x, const Index& within) const { return x.at(joined(batch_, within)); }

Tensors repeat_along_side(Expr count, const Tensors& initial,
                          const std::function<Tensors(Expr, const Tensors&)>& step) {
  if (!is_short(count)) return repeat_steps(count, initial, step);
  Tensors values = initial;
  for (int64_t at = 0; at < count.range().high; ++at) values = step(at, values);
  return values;
}

Tensor for_each_matrix(Tensor like, const Shape& sizes, const std::function<Expr(const Place&)>& element) {
  const auto rank = static_cast<int>(sizes.size());
  const Shape batch = batch_shape(like);
  const Tensor all =
      like.builder().map(joined(batch, sizes), [&](const Index& i) { return element({i, rank}); });
  if (batch.empty() || !is_short(like.size(-1))) return stored(all);
  // Short rows would leave the vectors nearly empty, so they run along the batch.
  const int last_of_batch = all.rank() - rank - 1;
  return move_axis(stored(move_axis(all, last_of_batch, all.rank() - 1)), all.rank() - 1, last_of_batch);
}

}  // namespace ingot
