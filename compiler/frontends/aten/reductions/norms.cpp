// Vector and matrix norms, and distances.
#include <cmath>

#include "compiler/frontends/aten/layers/losses.h"
#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/linear_algebra/solvers.h"
#include "compiler/ops/linear_algebra/spectra.h"
#include "compiler/ops/reductions/distances.h"
#include "compiler/ops/shapes/reshaping.h"

namespace ingot::aten {
namespace {

// `self`, converted to `dtype` if there is one.
Tensor measured(const Call& call) {
  const Tensor x = call.tensor("self");
  const Tensor typed = cast(x, call.dtype_or("dtype", x.dtype()));
  common_type({typed}, Domain::floats);
  return typed;
}

Function norm_of_order(std::string_view order) {
  return [=](const Call& call) {
    const Tensor x = measured(call);
    return vector_norm(x, call.has(order) ? call.real(order) : 2, reduction_of(call, x));
  };
}

Tensor matrix_norm(const Call& call) {
  const Tensor x = measured(call);
  const Axes axes = call.has("dim") ? call.axes("dim", x.rank()) : axis_range(0, x.rank());
  const Reduction both = reduction_of(call, x);
  if (axes.size() != 2 || x.rank() < 2) throw UserError("a matrix norm needs two axes");
  const std::string* name = call["ord"].as<std::string>();
  if (name != nullptr && *name == "fro") return vector_norm(x, 2, both);
  expect(name == nullptr || *name == "nuc", "a matrix norm has no such order");
  const double order = name != nullptr ? 2 : call.real("ord");
  if (std::abs(order) == 2) {
    const Tensor values = singular_values(move_axes(x, axes, {x.rank() - 2, x.rank() - 1}));
    const Reduction all{{values.rank() - 1}};
    const Tensor norms = name != nullptr ? sum(values, all)
                         : order > 0     ? elementwise(reduce(Reducer::max, values, all.axes, all.keep), relu)
                                         : extreme(Reducer::min, values, all);
    return both.keep == KeepDim::no ? norms : reshape(norms, with(with(x.shape(), axes[0], 1), axes[1], 1));
  }
  expect(std::abs(order) == 1 || std::isinf(order), "a matrix norm has no such order");
  const Tensor sums = vector_norm(x, 1, {{axes[std::isinf(order) ? 1 : 0]}, KeepDim::yes});
  return order > 0 ? elementwise(reduce(Reducer::max, sums, both.axes, both.keep), relu)
                   : extreme(Reducer::min, sums, both);
}

// A singular matrix has an infinite one.
Tensor condition_number(const Call& call) {
  const Tensor x = call.tensor("self");
  expect_matrices(x);
  if (x.size(-1).is(0) || x.size(-2).is(0)) return zeros(call.builder(), batch_shape(x), x.dtype());
  const Value order = call.has("p") ? call["p"] : Value(Expr(2));
  if (order.as<Expr>() != nullptr && std::abs(order.as<Expr>()->as_float().value_or(0)) == 2) {
    const Tensor values = singular_values(x);
    const Tensor largest = pick(values, x.rank() - 2, 0),
                 least = pick(values, x.rank() - 2, values.size(-1) - 1);
    call.builder().require(values.size(-1) > 0, {"the matrices must not be empty"});
    return order.as<Expr>()->as_float() > 0 ? largest / least : least / largest;
  }
  require_square(x);
  const auto norm = [&](Tensor matrices) {
    return matrix_norm(
        Call(call.builder(), {{"self", matrices}, {"ord", order}, {"dim", Values{Expr(-2), Expr(-1)}}}));
  };
  const Tensor inverses = solve_factored(lu_factor(x), identities(x, x.size(-1), x.size(-1)));
  return elementwise(norm(x) * norm(inverses),
                     [](Expr value) { return choose(is_nan(value), infinity, value); });
}

Value vector_or_matrix_norm(const Call& call) {
  const Tensor x = call.tensor("self");
  const bool is_matrix = call.has("ord") && reduction_of(call, x).axes.size() == 2;
  return is_matrix ? matrix_norm(call) : norm_of_order("ord")(call);
}

// One norm for each position along `axis`, or a single one if it is negative.
Tensor norms_along(Tensor x, double order, int axis) {
  Axes others = axis_range(0, x.rank());
  std::erase(others, axis);
  return vector_norm(x, order, {others, axis < 0 ? KeepDim::no : KeepDim::yes});
}

int weight_norm_axis(const Call& call) {
  return call.integer("dim") == -1 ? -1 : call.axis("dim", call.tensor("v").rank());
}

Tensors weight_norm(const Call& call) {
  const Tensor direction = float_tensor(call, "v");
  const Tensor norms = norms_along(widen(direction), 2, weight_norm_axis(call));
  return {cast(widen(direction) * (cast(call.tensor("g"), norms.dtype()) / norms), direction.dtype()), norms};
}

Value renorm(const Call& call) {
  const Tensor x = float_tensor(call, "self");
  const Tensor norms = norms_along(widen(x), call.real("p"), call.axis("dim", x.rank()));
  const Tensor factors =
      pointwise(call.builder(), {norms, call["maxnorm"]}, norms.dtype(),
                [](const Exprs& v) { return choose(v[0] > v[1], v[1] / (v[0] + 1e-7), 1); });
  return cast(widen(x) * factors, x.dtype());
}

// Distances.

Tensor pairwise_distance(const Call& call, std::string_view first, std::string_view second) {
  const DType type = common_type({call[first], call[second]}, Domain::to_float);
  const Tensor difference = pointwise(call.builder(), {call[first], call[second], call["eps"]},
                                      compute_type(type), [](const Exprs& v) { return v[0] - v[1] + v[2]; });
  const KeepDim keep = call.flag("keepdim") ? KeepDim::yes : KeepDim::no;
  return cast(last_axis_norm(difference, call.real("p"), keep), type);
}

Value triplet_margin_loss(const Call& call) {
  const Tensor near = pairwise_distance(call, "anchor", "positive");
  const Tensor far = pairwise_distance(call, "anchor", "negative");
  const Tensor swapped = call.flag("swap") ? pairwise_distance(call, "positive", "negative") : far;
  const DType type = promote_types(near.dtype(), far.dtype());
  const Tensor losses = pointwise(call.builder(), {near, far, swapped, call["margin"]}, compute_type(type),
                                  [](const Exprs& v) { return relu(v[3] + v[0] - min(v[1], v[2])); });
  return reduce_loss(call, losses, type);
}

Tensor cross_distances(const Call& call) {
  const Tensor x = widen(float_tensor(call, "x1"));
  const Tensor y = cast(call.tensor("x2"), x.dtype());
  expect_rank(x, 2, any_rank, "x1");
  expect_rank(y, 2, any_rank, "x2");
  const double order = call.has("p") ? call.real("p") : 2;
  const int64_t mode = call.has("compute_mode") ? call.integer("compute_mode") : 0;
  constexpr int most_direct_points = 25;  // Where eager changes method.
  const Expr is_many = x.size(-2) > most_direct_points || y.size(-2) > most_direct_points;
  Expr uses_product = mode == 0 ? is_many : boolean(mode == 1);
  if (order != 2 || !call.has("p")) uses_product = boolean(order == 2);
  return cast(distances_between(x, y, order, uses_product), call.tensor("x1").dtype());
}

Tensor cosine_similarity_of(const Call& call) {
  const DType type = common_type({call["x1"], call["x2"]}, Domain::floats);
  const Shape shape = broadcast_shapes(call.builder(), call.tensor("x1").shape(), call.tensor("x2").shape());
  const Tensor x = broadcast_to(cast(call.tensor("x1"), compute_type(type)), shape);
  const Tensor y = broadcast_to(cast(call.tensor("x2"), compute_type(type)), shape);
  return cast(cosine_similarity(x, y, reduction_of(call, x), call.scalar("eps")), type);
}

void add_distances(Registry& registry) {
  registry.add("dist(Tensor self, Tensor other, Scalar p=2) -> Tensor", [](const Call& call) {
    const DType type = common_type({call["self"], call["other"]}, Domain::floats);
    const Tensor difference = cast(call.tensor("self"), type) - cast(call.tensor("other"), type);
    return vector_norm(difference, call.real("p"), {axis_range(0, difference.rank())});
  });
  registry.add(
      "pairwise_distance(Tensor x1, Tensor x2, float p=2, float eps=1e-06, bool keepdim=False) -> Tensor",
      [](const Call& call) { return pairwise_distance(call, "x1", "x2"); });
  add_alike(registry, {"cdist", "_cdist_forward"}, "Tensor x1, Tensor x2, float p=2, int? compute_mode=None",
            cross_distances);
  registry.add("_euclidean_dist(Tensor x1, Tensor x2) -> Tensor", cross_distances);
  add_alike(registry, {"pdist", "_pdist_forward"}, "Tensor self, float p=2",
            [](const Call& call) { return distances_within(float_tensor(call, "self"), call.real("p")); });
  registry.add("cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor",
               cosine_similarity_of);
  registry.add(
      "triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2, "
      "float eps=1e-06, bool swap=False, int reduction=1) -> Tensor",
      triplet_margin_loss);
}

}  // namespace

void add_norms(Registry& registry) {
  const std::string over = "int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None";
  add_alike(registry, {"linalg_vector_norm"}, "Tensor self, Scalar ord=2, " + over, norm_of_order("ord"));
  add_alike(registry,
            {"norm.Scalar", "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype"},
            "Tensor self, Scalar? p=2, " + over, norm_of_order("p"));
  registry.add("frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
               norm_of_order("p"));
  add_alike(registry, {"linalg_norm", "linalg_norm.ord_str"}, "Tensor self, Scalar? ord=None, " + over,
            vector_or_matrix_norm);
  add_alike(registry, {"linalg_matrix_norm", "linalg_matrix_norm.str_ord"},
            "Tensor self, str ord='fro', int[] dim=[-2,-1], bool keepdim=False, *, ScalarType? dtype=None",
            matrix_norm);
  add_alike(registry, {"linalg_cond", "linalg_cond.p_str"}, "Tensor self, Scalar? p=None", condition_number);
  add_alike(registry, {"linalg__powsum"}, "Tensor self, Scalar ord=2, " + over, [](const Call& call) {
    const Tensor x = measured(call);
    return cast(sum_of_powers(widen(x), call.real("ord"), reduction_of(call, x)), x.dtype());
  });
  registry.add("renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor", renorm);
  registry.add("norm_except_dim(Tensor v, int pow=2, int dim=0) -> Tensor", [](const Call& call) {
    return norms_along(float_tensor(call, "v"), call.real("pow"), weight_norm_axis(call));
  });
  registry.add("_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor",
               [](const Call& call) { return weight_norm(call)[0]; });
  registry.add("_weight_norm_interface(Tensor v, Tensor g, int dim=0) -> (Tensor, Tensor)", weight_norm);
  add_distances(registry);
}

}  // namespace ingot::aten
