#include "compiler/ops/linear_algebra/factorisations.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/matrix_operation.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/reductions/reductions.h"
#include "compiler/ops/shapes/rearranging.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

using Method = MatrixOperation::Method;

Shape sides_of(Tensor x) { return last_of(x.shape(), 2); }

Expr swapped(Expr row, Expr a, Expr b) { return select(row == a, b, select(row == b, a, row)); }

// `vectors`, with element `k` of each replaced.
Tensor with_element(Tensor vectors, Expr k, Tensor values) {
  return vectors.builder().map(vectors.shape(), [&](const Index& i) {
    return select(i.back() == k, Place(i, 1).of(values), vectors.at(i));
  });
}

Tensors eliminate(Expr k, const Tensors& state) {
  const Tensor before = state[0];
  const Expr rows = before.size(-2);
  const Tensor sizes = for_each_matrix(before, {rows}, [&](const Place& at) {
    return choose(at.row() < k, -1, abs(at.of(before, {at.row(), k})));
  });
  const Tensor pivot = arg_reduce(Reducer::max, sizes, {sizes.rank() - 1}, KeepDim::no);
  const Tensor x = for_each_matrix(before, sides_of(before), [&](const Place& at) {
    return at.of(before, {swapped(at.row(), k, trusted(at.of(pivot), rows)), at.column()});
  });
  const Tensor multiples = for_each_matrix(x, {rows}, [&](const Place& at) {
    const Expr divisor = at.of(x, {k, k});
    return at.of(x, {at.row(), k}) / choose(divisor == 0, 1, divisor);
  });
  const Tensor after = for_each_matrix(x, sides_of(x), [&](const Place& at) {
    const Expr own = at.of(x, {at.row(), at.column()}), multiple = at.of(multiples, {at.row()});
    const Expr rest = select(at.column() == k, multiple, own - multiple * at.of(x, {k, at.column()}));
    return select(at.row() <= k || at.column() < k, own, rest);
  });
  return {after, with_element(state[1], k, pivot)};
}

// x - scale * v * (v . x), for the vector in column `k` of `factors`. Columns before `first` stay.
Tensor reflect(Tensor x, Tensor factors, Tensor scales, Expr k, Expr first) {
  const Tensor vectors = for_each_matrix(x, {x.size(-2), 1}, [&](const Place& at) {
    return choose(at.row() < k, 0, choose(at.row() == k, 1, at.of(factors, {at.row(), k})));
  });
  const Tensor dots = sum(vectors * x, {{x.rank() - 2}});
  return for_each_matrix(x, sides_of(x), [&](const Place& at) {
    const Expr own = at.of(x, {at.row(), at.column()});
    const Expr change = at.of(scales, {k}) * at.of(dots, {at.column()}) * at.of(vectors, {at.row(), 0});
    return select(at.row() < k || at.column() < first, own, own - change);
  });
}

Tensors clear_column(Expr k, const Tensors& state) {
  const Tensor x = state[0];
  const Tensor below = for_each_matrix(
      x, {x.size(-2)}, [&](const Place& at) { return choose(at.row() > k, at.of(x, {at.row(), k}), 0); });
  // Dividing by the largest keeps the squares in range.
  const Reduction down{{below.rank() - 1}, KeepDim::yes};
  const Tensor largest =
      reduce(Reducer::max, elementwise(below, [](Expr v) { return abs(v); }), down.axes, down.keep);
  const Tensor squares =
      sum(elementwise(below, largest, [](Expr v, Expr top) { return square(v / top); }), down);
  // In these units subnormal numbers keep their digits too.
  const auto unit = [&](const Place& at) { return max(at.of(largest, {0}), abs(at.of(x, {k, k}))); };
  const auto first = [&](const Place& at) { return at.of(x, {k, k}) / unit(at); };
  const Tensor heads = for_each_matrix(x, {}, [&](const Place& at) {
    const Expr rest = square(at.of(largest, {0}) / unit(at)) * at.of(squares, {0});
    return -copysign(sqrt(square(first(at)) + rest), first(at));
  });
  const auto unless_clear = [&](const Place& at, Expr value) {
    return choose(at.of(largest, {0}) == 0, 0, value);
  };
  const Tensor scales = with_element(state[1], k, for_each_matrix(x, {}, [&](const Place& at) {
                                       return unless_clear(at, (at.of(heads) - first(at)) / at.of(heads));
                                     }));
  const Tensor marked = for_each_matrix(x, sides_of(x), [&](const Place& at) {
    const Expr own = at.of(x, {at.row(), at.column()});
    const Expr part = unless_clear(at, own / unit(at) / (first(at) - at.of(heads)));
    const Expr head = select(at.of(largest, {0}) == 0, own, at.of(heads) * unit(at));
    return select(at.column() != k || at.row() < k, own, select(at.row() == k, head, part));
  });
  return {reflect(marked, marked, scales, k, k + 1), scales};
}

Tensors by_columns(Method method, Tensor x, DType noted, Tensors (*step)(Expr, const Tensors&)) {
  expect_matrices(x);
  const auto by_steps = [step](const Application& all) {
    const TensorType notes = all.composite().further_results[0];
    return repeat_along_side(notes.shape.back(),
                             {all.operand(0), zeros(all.builder(), notes.shape, notes.dtype)}, step);
  };
  const Expr steps = x.builder().simplify(min(x.size(-2), x.size(-1)));
  return apply_to_matrices({method, {}, by_steps}, {x},
                           {{x.shape(), x.dtype()}, {joined(batch_shape(x), {steps}), noted}});
}

Tensors order_by_steps(const Application& application) {
  Builder& builder = application.builder();
  const Tensor pivots = application.operand(0);
  const Expr rows = application.result().size(-1);
  const Shape shape = with(pivots.shape(), pivots.rank() - 1, rows);
  return repeat_along_side(
      pivots.size(-1), {broadcast_to(iota(builder, rows), shape)}, [&](Expr k, const Tensors& order) {
        return Tensors{stored(builder.map(shape, [&](const Index& i) {
          const Place at(i, 1);
          return at.of(order[0], {swapped(at.row(), k, trusted(at.of(pivots, {k}), rows))});
        }))};
      });
}

Tensors cholesky_by_steps(const Application& application) {
  const Tensor x = application.operand(0);
  const auto step = [&](Expr k, const Tensors& state) {
    const Tensor rest = state[0];
    const Tensor column = for_each_matrix(x, {x.size(-1)}, [&](const Place& at) {
      const Expr root = sqrt(at.of(rest, {k, k}));
      return select(at.row() == k, root, at.of(rest, {at.row(), k}) / root);
    });
    return Tensors{for_each_matrix(x, sides_of(x), [&](const Place& at) {
      const Expr own = at.of(rest, {at.row(), at.column()}), part = at.of(column, {at.row()});
      return select(at.column() < k, own,
                    select(at.column() == k, part, own - part * at.of(column, {at.column()})));
    })};
  };
  return repeat_along_side(x.size(-1), {x}, step);
}

Tensors reflect_by_steps(const Application& application) {
  const Tensor scales = application.operand(1);
  const bool is_transposed = application.operation<MatrixOperation>().options().is_transposed;
  return repeat_along_side(scales.size(-1), {application.operand(2)}, [&](Expr step, const Tensors& state) {
    const Expr k = is_transposed ? step : scales.size(-1) - 1 - step;
    return Tensors{reflect(state[0], application.operand(0), scales, k, 0)};
  });
}

}  // namespace

Lu lu_factor(Tensor x) {
  const Tensors found = by_columns(Method::lu, x, DType::i64, eliminate);
  return {found[0], found[1]};
}

Tensor row_order(Tensor pivots, Expr rows) {
  pivots.builder().require(pivots.size(-1) <= rows, {"there are more pivots than rows"});
  const Shape shape = with(pivots.shape(), pivots.rank() - 1, rows);
  return apply_to_matrices({Method::row_order, {}, order_by_steps}, {cast(pivots, DType::i64)},
                           {{shape, DType::i64}})[0];
}

Tensor cholesky(Tensor x) {
  require_square(x);
  return triangle(
      apply_to_matrices({Method::cholesky, {}, cholesky_by_steps}, {x}, {{x.shape(), x.dtype()}})[0],
      Triangle::lower, 0);
}

Tensor first_failure(Tensor x, const std::function<Expr(Expr)>& is_bad) {
  const Tensor diagonal = diagonals(x);
  const Expr none = highest_value(DType::i32);
  const Tensor first = x.builder().reduce(
      Reducer::min, batch_shape(x), {diagonal.size(-1)}, [&](const Index& i, const Index& k) {
        return select(is_bad(diagonal.at(joined(i, k))), cast(k[0] + 1, DType::i32), none);
      });
  return elementwise(first, [&](Expr position) { return choose(position == none, 0, position); });
}

Householder householder_factor(Tensor x) {
  const Tensors found = by_columns(Method::householder, x, x.dtype(), clear_column);
  return {found[0], found[1]};
}

Tensor reflected(const Householder& q, Tensor x, bool is_transposed) {
  expect_matrices(q.factors);
  expect_rank(q.scales, 1, any_rank, "tau");
  expect(x.dtype() == q.factors.dtype() && x.dtype() == q.scales.dtype(), "the operands differ in type");
  const Expr count = q.scales.size(-1);
  require_shape(q.scales, joined(batch_shape(q.factors), {count}), "tau");
  require_shape(x, with(q.factors.shape(), q.factors.rank() - 1, x.size(-1)), "the other matrix");
  x.builder().require(count <= min(q.factors.size(-2), q.factors.size(-1)),
                      {"there are too many reflections"});
  return apply_to_matrices({Method::reflect, {.is_transposed = is_transposed}, reflect_by_steps},
                           {slice(q.factors, x.rank() - 1, 0, count), q.scales, x},
                           {{x.shape(), x.dtype()}})[0];
}

}  // namespace ingot
