// Matrix and vector products, with their scaled, chained and grouped forms.
#include <algorithm>

#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

Tensor ranked(const Call& call, std::string_view name, int rank) {
  const Tensor x = call.tensor(name);
  expect_rank(x, rank, rank, name);
  return cast(x, call.dtype_or("out_dtype", x.dtype()));
}

Tensor batched_product(const Call& call, std::string_view left, std::string_view right, int rank) {
  return batched_matmul(ranked(call, left, rank), ranked(call, right, rank));
}

// beta * self + alpha * sums, rounded once. A beta of zero ignores `self`, even where that is NaN.
Tensor add_to_sums(const Call& call, Tensor sums, DType factors) {
  const Tensor addend = broadcast_to(call.tensor("self"), sums.shape());
  const DType type = call.dtype_or("out_dtype", result_type({addend, cast(sums, factors)}));
  const auto scaled = [](const Exprs& v) {
    return choose(v[2] == 0, v[1] * v[3], add_scaled(v[0] * v[2], v[1], v[3]));
  };
  return cast(
      pointwise(call.builder(), {addend, sums, call["beta"], call["alpha"]}, compute_type(type), scaled),
      type);
}

Tensor add_to_product(const Call& call, Tensor left, Tensor right) {
  const Tensor addend = call.tensor("self");
  const auto is_one = [&](std::string_view name) {
    return (cast(call.scalar(name), DType::f64) == 1).is_true();
  };
  if (left.rank() == 2 && addend.dtype() == left.dtype() && is_one("alpha") && is_one("beta"))
    return affine(left, right, addend);
  const Tensor sums =
      left.rank() > 2 ? batched_matmul(left, right, Rounding::none) : matmul(left, right, Rounding::none);
  return add_to_sums(call, sums, left.dtype());
}

Tensor addmm(const Call& call) {
  return add_to_product(call, ranked(call, "mat1", 2), ranked(call, "mat2", 2));
}

Value addbmm(const Call& call) {
  const Tensor left = ranked(call, "batch1", 3);
  const Tensor right = ranked(call, "batch2", 3);
  require_shape(right, {left.size(0), left.size(2), right.size(2)}, "batch2");
  const Expr depth = left.size(0) * left.size(2);
  return add_to_product(call, reshape(transpose(left, 0, 1), {left.size(1), depth}),
                        reshape(right, {depth, right.size(2)}));
}

Tensor outer(const Call& call, std::string_view column, std::string_view row, Rounding rounding) {
  const Values operands{unsqueeze(ranked(call, column, 1), 1), ranked(call, row, 1)};
  return pointwise(call.builder(), operands, sum_type(result_type(operands), rounding),
                   [](const Exprs& v) { return v[0] * v[1]; });
}

Value addr(const Call& call) {
  return add_to_sums(call, outer(call, "vec1", "vec2", Rounding::none),
                     result_type({call["vec1"], call["vec2"]}));
}

// Multiplies the cheapest neighbours first, going by the example's sizes.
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
  if (exponent == 1) return x;
  const Tensor half = matrix_power(x, exponent / 2);
  return exponent % 2 == 0 ? matmul(half, half) : matmul(matmul(half, half), x);
}

Value raise_matrix(const Call& call) {
  const Tensor x = call.tensor("self");
  expect_rank(x, 2, any_rank, "self");
  call.builder().require_equal(x.size(-2), x.size(-1), "the sides of a matrix that is raised to a power");
  const int64_t exponent = call.integer("n");
  if (exponent < 0)
    throw UserError("a negative power needs an inverse, and factorisations are not supported");
  if (exponent > 0) return matrix_power(x, exponent);
  return call.builder().map(x.shape(),
                            [&](const Index& i) { return cast(i[x.rank() - 2] == i.back(), x.dtype()); });
}

// Grouped products: `offs` holds where each group ends.

struct Group {
  Expr start;
  Expr length;
};

std::vector<Group> groups_of(const Call& call, Expr size) {
  Builder& builder = call.builder();
  const Tensor ends = call.tensor("offs");
  expect_rank(ends, 1, 1, "offs");
  common_type({ends}, Domain::integers);
  std::vector<Group> groups;
  Expr start = 0;
  for (int64_t i = 0, count = builder.require_static(ends.size(0), "the number of groups"); i < count; ++i) {
    const Expr end = builder.item(pick(ends, 0, i), fmt::format("offs.{}", i), {.low = 0});
    builder.require(start <= end && end <= size,
                    {"a group runs from {} to {} in a size of {}", {start, end, size}});
    groups.push_back({start, builder.bind(end - start, fmt::format("group.{}", i), {.low = 0})});
    start = end;
  }
  return groups;
}

// Each group has its own product, so that its matrix is packed at compile time and read only if it has rows.
Tensor product_by_row_groups(const Call& call, Tensor rows, Tensor matrices) {
  const std::vector<Group> groups = groups_of(call, rows.size(0));
  call.builder().require_equal(matrices.size(0), std::ssize(groups), "the numbers of matrices and groups");
  Tensor result = full(call.builder(), {rows.size(0), matrices.size(2)}, integer(0, rows.dtype()));
  for (int64_t g = 0; const Group& group : groups) {
    const Tensor part = matmul(slice(rows, 0, group.start, group.length), pick(matrices, 0, g++));
    result = call.builder().scatter(result, part.shape(), {.is_unique = true}, [&](const Index& i) {
      return Write{{group.start + i[0], i[1]}, part.at(i)};
    });
  }
  return result;
}

Tensor grouped_product(const Call& call, Tensor left, Tensor right) {
  expect_rank(left, 2, 3, "the left operand");
  expect_rank(right, 2, 3, "the right operand");
  if (left.rank() == 3 && right.rank() == 3) return batched_matmul(left, right);
  if (right.rank() == 3) return product_by_row_groups(call, left, right);
  if (left.rank() == 3) {
    return transpose(product_by_row_groups(call, transpose(right, 0, 1), transpose(left, 1, 2)), 0, 1);
  }
  Tensors parts;
  for (const Group& group :
       groups_of(call, call.builder().require_equal(left.size(1), right.size(0), "the inner sizes"))) {
    parts.push_back(unsqueeze(
        matmul(slice(left, 1, group.start, group.length), slice(right, 0, group.start, group.length)), 0));
  }
  if (parts.empty()) throw UserError("offs is empty");
  return concatenate(parts, 0);
}

void add_plain_products(Registry& registry) {
  add_alike(registry, {"matmul", "linalg_matmul"}, "Tensor self, Tensor other",
            [](const Call& call) { return matmul(call.tensor("self"), call.tensor("other")); });
  registry.add("linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", [](const Call& call) {
    return linear(call.tensor("input"), call.tensor("weight"), call.optional_tensor("bias"));
  });
  const std::string_view matrices = "Tensor self, Tensor mat2, ScalarType? out_dtype=None";
  add_alike(registry, {"mm", "mm.dtype"}, matrices,
            [](const Call& call) { return batched_product(call, "self", "mat2", 2); });
  add_alike(registry, {"bmm", "bmm.dtype"}, matrices,
            [](const Call& call) { return batched_product(call, "self", "mat2", 3); });
  registry.add("mv(Tensor self, Tensor vec) -> Tensor",
               [](const Call& call) { return matmul(ranked(call, "self", 2), ranked(call, "vec", 1)); });
  registry.add("dot(Tensor self, Tensor tensor) -> Tensor",
               [](const Call& call) { return matmul(ranked(call, "self", 1), ranked(call, "tensor", 1)); });
  registry.add("vdot(Tensor self, Tensor other) -> Tensor",
               [](const Call& call) { return matmul(ranked(call, "self", 1), ranked(call, "other", 1)); });
  add_alike(registry, {"outer", "ger"}, "Tensor self, Tensor vec2",
            [](const Call& call) { return outer(call, "self", "vec2", Rounding::to_operands); });
  registry.add("_int_mm(Tensor self, Tensor mat2) -> Tensor", [](const Call& call) {
    return matmul(cast(ranked(call, "self", 2), DType::i32), cast(ranked(call, "mat2", 2), DType::i32));
  });
  registry.add("_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales) -> Tensor",
               [](const Call& call) {
                 const Tensor x = widen(float_tensor(call, "self"));
                 const Tensor unscaled = linear(x, cast(ranked(call, "mat2", 2), x.dtype()), {});
                 return cast(unscaled * cast(call.tensor("scales"), x.dtype()), call.tensor("self").dtype());
               });
}

void add_scaled_products(Registry& registry) {
  const std::string scales = ", *, Scalar beta=1, Scalar alpha=1";
  const std::string typed = ", ScalarType? out_dtype=None" + scales;
  add_alike(registry, {"addmm", "addmm.dtype"}, "Tensor self, Tensor mat1, Tensor mat2" + typed, addmm);
  add_alike(registry, {"_addmm_activation"},
            "Tensor self, Tensor mat1, Tensor mat2" + scales + ", bool use_gelu=False", [](const Call& call) {
              const Tensor x = addmm(call);
              return cast(elementwise(widen(x), call.flag("use_gelu") ? gelu : relu), x.dtype());
            });
  add_alike(registry, {"baddbmm", "baddbmm.dtype"}, "Tensor self, Tensor batch1, Tensor batch2" + typed,
            [](const Call& call) {
              return add_to_product(call, ranked(call, "batch1", 3), ranked(call, "batch2", 3));
            });
  add_alike(registry, {"addbmm"}, "Tensor self, Tensor batch1, Tensor batch2" + scales, addbmm);
  add_alike(registry, {"addmv"}, "Tensor self, Tensor mat, Tensor vec" + scales, [](const Call& call) {
    return add_to_product(call, ranked(call, "mat", 2), ranked(call, "vec", 1));
  });
  add_alike(registry, {"addr"}, "Tensor self, Tensor vec1, Tensor vec2" + scales, addr);
}

}  // namespace

void add_matrix_products(Registry& registry) {
  add_plain_products(registry);
  add_scaled_products(registry);
  registry.add("linalg_multi_dot(Tensor[] tensors) -> Tensor",
               [](const Call& call) { return chain_product(call.tensors("tensors")); });
  registry.add("chain_matmul(Tensor[] matrices) -> Tensor",
               [](const Call& call) { return chain_product(call.tensors("matrices")); });
  add_alike(registry, {"matrix_power", "linalg_matrix_power"}, "Tensor self, int n", raise_matrix);
  registry.add(
      "_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, "
      "ScalarType? out_dtype=None) -> Tensor",
      [](const Call& call) {
        if (call.has("bias")) throw UserError("a grouped product takes no bias");
        const Tensor result = grouped_product(call, call.tensor("self"), call.tensor("mat2"));
        return cast(result, call.dtype_or("out_dtype", result.dtype()));
      });
  registry.add(
      "transformers::grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs) -> Tensor",
      [](const Call& call) { return grouped_product(call, call.tensor("input"), call.tensor("weight")); });
}

}  // namespace ingot::aten
