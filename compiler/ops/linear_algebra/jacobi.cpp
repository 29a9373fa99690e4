// One-sided Jacobi, in float64: pairs of columns are rotated until all are orthogonal. Their lengths are then
// the singular values. Each round pairs all columns at once, as in a round-robin tournament.
#include "compiler/ops/linear_algebra/jacobi.h"

#include "compiler/ops/formulas.h"
#include "compiler/ops/linear_algebra/factorisations.h"
#include "compiler/ops/ordering/sorting.h"
#include "compiler/ops/reductions/reductions.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"
#include "kernels/jacobi_limits.h"

namespace ingot {
namespace {

// Without an opponent, a column gets itself.
Expr opponent(Expr column, Expr round, Expr columns, Expr rounds) {
  const Expr other =
      select(column == rounds, round, select(column == round, rounds, (2 * round - column) % rounds));
  return select(other < columns, other, column);
}

// Only the first `rows` decide the angles. Gives the rotated matrices, and whether any changed.
Tensors rotated(Tensor x, Expr rows, const std::function<Expr(Expr)>& other) {
  const auto dots = [&](const std::function<Expr(Expr)>& with) {
    return x.builder().reduce(
        Reducer::sum, joined(batch_shape(x), {x.size(-1)}), {rows}, [&](const Index& i, const Index& row) {
          const Place at(i, 1);
          return at.of(x, {row[0], at.column()}) * at.of(x, {row[0], with(at.column())});
        });
  };
  const Tensor squares = dots(std::identity()), overlaps = dots(other);
  const Tensor tangents = for_each_matrix(x, {x.size(-1)}, [&](const Place& at) {
    // Both columns read the first one's sum, so that they agree on the angle to the last bit.
    const Expr own = at.column(), overlap = at.of(overlaps, {min(own, other(own))});
    const Expr a = at.of(squares, {own}), b = at.of(squares, {other(own)}), ratio = (b - a) / (2 * overlap);
    const Expr size = 1 / (abs(ratio) + sqrt(1 + square(ratio)));
    const Expr is_skew =
        abs(overlap) > jacobi_noise * sqrt(a * b * cast(rows, DType::f64)) && min(a, b) > jacobi_least_square;
    return choose(is_skew && own != other(own),
                  select(ratio > 0 || (ratio == 0 && own < other(own)), size, -size), 0);
  });
  const Tensor cosines =
      stored(elementwise(tangents, [](Expr tangent) { return 1 / sqrt(1 + square(tangent)); }));
  const Tensor turned = for_each_matrix(x, last_of(x.shape(), 2), [&](const Place& at) {
    const Expr own = at.column();
    return at.of(cosines, {own}) *
           (at.of(x, {at.row(), own}) - at.of(tangents, {own}) * at.of(x, {at.row(), other(own)}));
  });
  return {turned,
          reduce(Reducer::max, cast(tangents, DType::boolean), identity_order(tangents.rank()), KeepDim::no)};
}

Tensors orthogonalised_by_rounds(const Application& application) {
  Builder& builder = application.builder();
  const Tensor x = application.operand(0);
  const Expr rows =
      x.size(-2) - (application.operation<MatrixOperation>().options().records_rotation ? x.size(-1) : 0);
  const Expr columns = x.size(-1), rounds = builder.simplify(max(columns + columns % 2 - 1, 1));
  // The state also has the rounds since the last change.
  const auto goes_on = [&](Expr round, const Tensors& state) {
    return round < jacobi_sweeps * rounds && builder.item(state[1], "quiet_rounds") < rounds;
  };
  return {builder.loop({x, zeros(builder, {}, DType::i64)}, goes_on, [&](Expr round, const Tensors& state) {
    const Tensors next = rotated(
        state[0], rows, [&](Expr column) { return opponent(column, round % rounds, columns, rounds); });
    return Tensors{next[0], elementwise(next[1], state[1], [](Expr changed, Expr quiet) {
                     return choose(changed, 0, quiet + 1);
                   })};
  })[0]};
}

// x * rotation = columns * scale, in float64. The lengths and the scale broadcast with the columns.
struct Orthogonal {
  Tensor columns, rotation, lengths, scale;

  Tensor values() const { return lengths * scale; }
};

Tensor largest_magnitude(Tensor x) {
  const Tensor sizes = elementwise(x, [](Expr v) { return abs(v); });
  return reduce(Reducer::max, sizes, {x.rank() - 2, x.rank() - 1}, KeepDim::yes);
}

Orthogonal orthogonal_form(Tensor x, bool wants_rotation) {
  const int axis = x.rank() - 2;
  const Expr rows = x.size(-2), extra = wants_rotation ? x.size(-1) : 0;
  const Tensor scale = elementwise(largest_magnitude(x), [](Expr top) { return choose(top > 0, top, 1); });
  const Tensor start = concatenate({x / scale, identities(x, extra, x.size(-1))}, axis);
  const Tensor both = apply_to_matrices(
      {MatrixOperation::Method::rotations, {.records_rotation = wants_rotation}, orthogonalised_by_rounds},
      {start}, {{start.shape(), start.dtype()}})[0];
  const Tensor columns = slice(both, axis, 0, rows);
  return {columns, slice(both, axis, rows, extra), vector_norm(columns, 2, {{axis}, KeepDim::yes}), scale};
}

// Fewer columns are less work. A matrix that may be wide is only slower: its spare columns become zero.
bool is_wide(Tensor x) {
  expect_matrices(x);
  return x.builder().proves(x.size(-2) < x.size(-1));
}

Tensor descending_values(Tensor x) {
  const Tensor values =
      pick(orthogonal_form(is_wide(x) ? transposed(x) : x, false).values(), x.rank() - 2, 0);
  const int last = values.rank() - 1;
  return slice(sorted(values, last, Direction::descending)[0], last, 0, min(x.size(-2), x.size(-1)));
}

Tensor columns_in_order(Tensor x, Tensor order) {
  return for_each_matrix(x, last_of(x.shape(), 2), [&](const Place& at) {
    return at.of(x, {at.row(), trusted(at.of(order, {at.column()}), x.size(-1))});
  });
}

// QR scales the columns to length 1, and completes them where they are zero or too few.
Tensors values_and_vectors(Tensor x, bool is_full) {
  if (is_wide(x)) {
    const Tensors found = values_and_vectors(transposed(x), is_full);
    return {found[0], found[2], found[1]};
  }
  const int last = x.rank() - 1;
  const Expr rows = x.size(-2), count = x.builder().simplify(min(rows, x.size(-1)));
  const Orthogonal found = orthogonal_form(x, true);
  const Tensors values = sorted(pick(found.values(), last - 1, 0), last - 1, Direction::descending);
  const Householder q = householder_factor(slice(columns_in_order(found.columns, values[1]), last, 0, count));
  const Tensor signs = for_each_matrix(x, {rows, is_full ? rows : count}, [&](const Place& at) {
    const Expr k = at.column(), is_flipped = when(k < count, at.of(q.factors, {k, k}) < 0, boolean(false));
    return cast(select(at.row() != k, 0, select(is_flipped, -1, 1)), DType::f64);
  });
  const Tensor v = slice(columns_in_order(found.rotation, values[1]), last, 0, is_full ? x.size(-1) : count);
  return {slice(values[0], last - 1, 0, count), reflected(q, signs), v};
}

}  // namespace

// A shift by the largest sum of a row makes every eigenvalue a singular value.
Tensors eigensystem_by_rotations(const Application& application) {
  const Tensor x = application.operand(0);
  const bool wants_vectors = !application.composite().further_results.empty();
  const int last = x.rank() - 2;
  const Tensor sums = vector_norm(x, 1, {{last + 1}, KeepDim::yes}), shift = largest_magnitude(sums);
  const Orthogonal found = orthogonal_form(x + identities(x, x.size(-1), x.size(-1)) * shift, wants_vectors);
  const Tensors values = sorted(pick(found.values() - shift, last, 0), last, Direction::ascending);
  if (!wants_vectors) return {values[0]};
  return {values[0], columns_in_order(found.rotation, values[1])};
}

Tensors singular_system_by_rotations(const Application& application) {
  const Tensor x = application.operand(0);
  if (application.composite().further_results.empty()) return {descending_values(x)};
  return values_and_vectors(x, application.operation<MatrixOperation>().options().is_full);
}

}  // namespace ingot
