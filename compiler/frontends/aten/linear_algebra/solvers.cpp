// Factorisations, linear systems, inverses and determinants.
#include "compiler/ops/linear_algebra/solvers.h"

#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/shapes/reshaping.h"

namespace ingot::aten {
namespace {

// LAPACK counts pivots from 1.
Tensor stated_pivots(const Lu& lu) {
  return elementwise(lu.pivots, [](Expr row) { return cast(row + 1, DType::i32); });
}

Lu given_lu(Tensor factors, Tensor pivots) {
  expect_matrices(factors);
  expect_indices(pivots);
  require_shape(pivots, diagonals(factors).shape(), "the pivots");
  const Tensor rows = elementwise(pivots, [](Expr row) { return cast(row, DType::i64) - 1; });
  check_indices(rows, factors.size(-2), Negative::refused);
  return {factors, rows};
}

Lu square_lu(Tensor x) {
  require_square(x);
  return lu_factor(x);
}

bool checks_errors(const Call& call) { return !call.has("check_errors") || call.flag("check_errors"); }

Lu pivoted_lu(const Call& call, std::string_view name) {
  expect(call.flag("pivot"), "LU without pivoting is not supported");
  return lu_factor(call.tensor(name));
}

Tensors factor_with_info(const Call& call, std::string_view name, bool checks) {
  const Lu lu = pivoted_lu(call, name);
  if (checks) check_regular(lu);
  return {lu.factors, stated_pivots(lu), singularity(lu)};
}

// P, L and U.
Tensors unpacked(const Lu& lu) {
  const Tensor x = lu.factors;
  const Expr rows = x.size(-2), steps = lu.pivots.size(-1);
  const Tensor order = row_order(lu.pivots, rows);
  return {for_each_matrix(x, {rows, rows},
                          [&](const Place& at) {
                            return cast(at.of(order, {at.column()}) == cast(at.row(), DType::i64), x.dtype());
                          }),
          triangle(slice(x, x.rank() - 1, 0, steps), Triangle::lower, -1) + identities(x, rows, steps),
          triangle(slice(x, x.rank() - 2, 0, steps), Triangle::upper, 0)};
}

Tensors unpack_chosen(const Call& call) {
  Tensors parts = unpacked(given_lu(call.tensor("LU_data"), call.tensor("LU_pivots")));
  const Tensor nothing = zeros(call.builder(), {0}, parts[0].dtype());
  if (!call.flag("unpack_pivots")) parts[0] = nothing;
  if (!call.flag("unpack_data")) parts[1] = parts[2] = nothing;
  return parts;
}

// x * a = b is a' * x' = b'.
Tensor on_side(const Call& call, Tensor b, const std::function<Tensor(Tensor, bool is_transposed)>& solve) {
  return call.flag("left") ? solve(b, false) : transposed(solve(transposed(b), true));
}

// The solution, the factors, the pivots and the failures.
Tensors solve_system(const Call& call) {
  const Tensor a = call.tensor("A"), b = call.tensor("B");
  const Lu lu = square_lu(a);
  if (checks_errors(call)) check_regular(lu);
  Expr holds_vectors = boolean(b.rank() == 1 || b.rank() == a.rank() - 1);
  for (int axis = 0; b.rank() > 1 && b.rank() == a.rank() - 1 && axis < b.rank(); ++axis)
    holds_vectors = holds_vectors && b.size(axis) == a.size(axis);
  const bool is_vector = call.builder().decide(holds_vectors);
  const Tensor x =
      on_side(call, is_vector ? unsqueeze(b, b.rank()) : b,
              [&](Tensor side, bool is_transposed) { return solve_factored(lu, side, is_transposed); });
  return {is_vector ? pick(x, x.rank() - 1, 0) : x, lu.factors, stated_pivots(lu), singularity(lu)};
}

Tensor solve_by_triangle(const Call& call, Tensor a, Tensor b, bool is_transposed) {
  return solve_triangular(is_transposed ? transposed(a) : a, b,
                          call.flag("upper") != is_transposed ? Triangle::upper : Triangle::lower,
                          call.flag("unitriangular"));
}

Tensor as_lower(const Call& call, Tensor x) { return call.flag("upper") ? transposed(x) : x; }

Tensors cholesky_with_info(const Call& call) {
  const Tensor lower = cholesky(as_lower(call, call.tensor("self")));
  const Tensor failures = first_failure(lower, [](Expr root) { return !(root > 0); });
  if (checks_errors(call)) {
    const auto failure = [&](const Index& i) { return failures.at(i); };
    call.builder().check(failures.shape(), [&](const Index& i) { return failure(i) == 0; }, failure,
                         {"the matrix is not positive definite: its leading minor of order {} is not"});
  }
  return {as_lower(call, lower), failures};
}

Tensor solve_by_cholesky(Tensor lower, Tensor b) {
  return solve_triangular(transposed(lower), solve_triangular(lower, b, Triangle::lower), Triangle::upper);
}

Tensor invert_by_cholesky(const Call& call) {
  const Tensor lower = as_lower(call, call.tensor("self"));
  require_square(lower);
  check_regular({lower, {}});
  return solve_by_cholesky(lower, identities(lower, lower.size(-1), lower.size(-1)));
}

Tensors qr(Tensor x, std::string_view mode) {
  expect(mode == "reduced" || mode == "complete" || mode == "r", "the mode must be reduced, complete or r");
  const Householder found = householder_factor(x);
  const Expr inner = mode == "complete" ? x.size(-2) : found.scales.size(-1);
  return {
      mode == "r" ? zeros(x.builder(), {0}, x.dtype()) : reflected(found, identities(x, x.size(-2), inner)),
      triangle(slice(found.factors, x.rank() - 2, 0, inner), Triangle::upper, 0)};
}

Tensor invert_tensor(const Call& call) {
  const Tensor x = call.tensor("self");
  const int64_t split = call.integer("ind");
  expect(split > 0 && split <= x.rank(), "ind must be from 1 to the tensor's rank");
  const Shape front = first_of(x.shape(), static_cast<int>(split));
  const Shape back = last_of(x.shape(), x.rank() - static_cast<int>(split));
  return reshape(inverse(reshape(x, {product(front), product(back)})), joined(back, front));
}

Tensor solve_tensor(const Call& call) {
  Tensor a = call.tensor("self");
  const Tensor b = call.tensor("other");
  expect_rank(b, 0, a.rank(), "other");
  if (call.has("dims")) {
    const Axes moved = call.axes("dims", a.rank());
    a = move_axes(a, moved, axis_range(a.rank() - static_cast<int>(moved.size()), a.rank()));
  }
  const Shape shape = last_of(a.shape(), a.rank() - b.rank());
  const Lu lu = lu_factor(reshape(a, {product(shape), product(shape)}));
  check_regular(lu);
  return reshape(solve_factored(lu, reshape(b, {b.numel(), 1})), shape);
}

void add_determinants(Registry& registry) {
  for (const std::string name : {"A", "self"}) {
    const char* const prefix = name == "A" ? "linalg_" : "";
    registry.add(fmt::format("{}det(Tensor {}) -> Tensor", prefix, name),
                 [name](const Call& call) { return determinant(square_lu(call.tensor(name))); });
    registry.add(fmt::format("{}slogdet(Tensor {}) -> (Tensor, Tensor)", prefix, name),
                 [name](const Call& call) { return sign_and_log_determinant(square_lu(call.tensor(name))); });
  }
  registry.add("_linalg_det(Tensor A) -> (Tensor, Tensor, Tensor)", [](const Call& call) {
    const Lu lu = square_lu(call.tensor("A"));
    return Tensors{determinant(lu), lu.factors, stated_pivots(lu)};
  });
  registry.add("_linalg_slogdet(Tensor A) -> (Tensor, Tensor, Tensor, Tensor)", [](const Call& call) {
    const Lu lu = square_lu(call.tensor("A"));
    const Tensors found = sign_and_log_determinant(lu);
    return Tensors{found[0], found[1], lu.factors, stated_pivots(lu)};
  });
  registry.add("logdet(Tensor self) -> Tensor", [](const Call& call) {
    const Tensors found = sign_and_log_determinant(square_lu(call.tensor("self")));
    return elementwise(found[0], found[1],
                       [](Expr sign, Expr size) { return choose(sign < 0, not_a_number, size); });
  });
}

void add_inverses(Registry& registry) {
  registry.add("linalg_inv(Tensor A) -> Tensor", [](const Call& call) { return inverse(call.tensor("A")); });
  registry.add("inverse(Tensor self) -> Tensor",
               [](const Call& call) { return inverse(call.tensor("self")); });
  registry.add("linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor, Tensor)",
               [](const Call& call) {
                 const Tensor x = call.tensor("A");
                 const Lu lu = square_lu(x);
                 if (checks_errors(call)) check_regular(lu);
                 return Tensors{solve_factored(lu, identities(x, x.size(-1), x.size(-1))), singularity(lu)};
               });
  registry.add("cholesky_inverse(Tensor self, bool upper=False) -> Tensor", invert_by_cholesky);
  registry.add("linalg_tensorinv(Tensor self, int ind=2) -> Tensor", invert_tensor);
  add_alike(registry, {"linalg_matrix_exp", "matrix_exp"}, "Tensor self", [](const Call& call) {
    const Tensor x = float_tensor(call, "self");
    return cast(matrix_exponential(widen(x)), x.dtype());
  });
  // `run_decompositions()` puts this after each `_ex` operator.
  registry.add("_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix) -> ()",
               [](const Call& call) {
                 const Tensor failures = call.tensor("info");
                 call.builder().check(failures.shape(), [&](const Index& i) { return failures.at(i) == 0; },
                                      {}, {"the matrix is singular, or not positive definite"});
                 return Value();
               });
}

void add_systems(Registry& registry) {
  registry.add("linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor",
               [](const Call& call) { return solve_system(call)[0]; });
  const std::string extended = "solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False)";
  registry.add("_linalg_" + extended + " -> (Tensor, Tensor, Tensor, Tensor)", solve_system);
  registry.add("linalg_" + extended + " -> (Tensor, Tensor)", [](const Call& call) {
    const Tensors found = solve_system(call);
    return Tensors{found[0], found[3]};
  });
  registry.add(
      "linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool "
      "unitriangular=False) -> Tensor",
      [](const Call& call) {
        return on_side(call, call.tensor("B"), [&](Tensor b, bool is_transposed) {
          return solve_by_triangle(call, call.tensor("self"), b, is_transposed);
        });
      });
  registry.add(
      "triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool "
      "unitriangular=False) -> (Tensor, Tensor)",
      [](const Call& call) {
        const auto both = with_common_batch(call.tensor("A"), call.tensor("self"));
        return Tensors{solve_by_triangle(call, both.first, both.second, call.flag("transpose")), both.first};
      });
  registry.add("cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor",
               [](const Call& call) {
                 return solve_by_cholesky(as_lower(call, call.tensor("input2")), call.tensor("self"));
               });
  registry.add(
      "linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False) -> Tensor",
      [](const Call& call) {
        const Lu lu = given_lu(call.tensor("LU"), call.tensor("pivots"));
        return on_side(call, call.tensor("B"), [&](Tensor b, bool is_transposed) {
          return solve_factored(lu, b, is_transposed != call.flag("adjoint"));
        });
      });
  registry.add("lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots) -> Tensor", [](const Call& call) {
    return solve_factored(given_lu(call.tensor("LU_data"), call.tensor("LU_pivots")), call.tensor("self"));
  });
  registry.add("linalg_tensorsolve(Tensor self, Tensor other, int[]? dims=None) -> Tensor", solve_tensor);
}

void add_factorisations(Registry& registry) {
  add_alike(registry, {"linalg_cholesky", "cholesky"}, "Tensor self, bool upper=False",
            [](const Call& call) { return cholesky_with_info(call)[0]; });
  registry.add(
      "linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> (Tensor, Tensor)",
      cholesky_with_info);
  registry.add("linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor, Tensor, Tensor)",
               [](const Call& call) { return unpacked(pivoted_lu(call, "A")); });
  registry.add("linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor, Tensor)", [](const Call& call) {
    const Tensors found = factor_with_info(call, "A", true);
    return Tensors{found[0], found[1]};
  });
  registry.add(
      "linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) -> (Tensor, Tensor, "
      "Tensor)",
      [](const Call& call) { return factor_with_info(call, "A", checks_errors(call)); });
  // Eager ignores its `check_errors`.
  registry.add(
      "_lu_with_info(Tensor self, bool pivot=True, bool check_errors=True) -> (Tensor, Tensor, Tensor)",
      [](const Call& call) { return factor_with_info(call, "self", false); });
  registry.add(
      "lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True) -> "
      "(Tensor, Tensor, Tensor)",
      unpack_chosen);
  registry.add("linalg_qr(Tensor A, str mode=\"reduced\") -> (Tensor, Tensor)",
               [](const Call& call) { return qr(call.tensor("A"), call.string("mode")); });
  registry.add("qr(Tensor self, bool some=True) -> (Tensor, Tensor)", [](const Call& call) {
    return qr(call.tensor("self"), call.flag("some") ? "reduced" : "complete");
  });
  registry.add("geqrf(Tensor self) -> (Tensor, Tensor)", [](const Call& call) {
    const Householder found = householder_factor(call.tensor("self"));
    return Tensors{found.factors, found.scales};
  });
  registry.add("linalg_householder_product(Tensor input, Tensor tau) -> Tensor", [](const Call& call) {
    const Tensor x = call.tensor("input");
    expect_matrices(x);
    return reflected({x, call.tensor("tau")}, identities(x, x.size(-2), x.size(-1)));
  });
  registry.add(
      "ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False) -> Tensor",
      [](const Call& call) {
        return on_side(call, call.tensor("input3"), [&](Tensor x, bool is_transposed) {
          expect_matrices(x);
          return reflected({call.tensor("self"), call.tensor("input2")}, x,
                           is_transposed != call.flag("transpose"));
        });
      });
}

}  // namespace

void add_solvers(Registry& registry) {
  add_determinants(registry);
  add_inverses(registry);
  add_systems(registry);
  add_factorisations(registry);
}

}  // namespace ingot::aten
