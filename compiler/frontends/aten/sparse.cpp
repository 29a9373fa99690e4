#include "compiler/frontends/aten/sparse.h"

#include "compiler/frontends/aten/families.h"
#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

struct Entries {
  Shape shape;
  Expr count;
  std::function<Write(Expr)> at;
};

Tensor held(Builder& builder, const Entries& entries, DType type) {
  return builder.scatter(zeros(builder, entries.shape, type), {entries.count},
                         {reducer_for(Reducer::sum, type)}, [&](const Index& i) { return entries.at(i[0]); });
}

Entries entries_of(Tensor x) {
  const auto* scatter = x.node().as<prim::Scatter>();
  expect(scatter != nullptr && scatter->domain.size() == 1 && x.rank() == 2,
         "only a sparse matrix that has entries, and is made in the same graph, is supported");
  return {x.shape(), scatter->domain[0], [scatter](Expr number) {
            const auto own = [&](Expr expr) {
              return substitute(expr, axes_of(scatter->domain), Index{number});
            };
            return Write{{own(scatter->index[0]), own(scatter->index[1])}, own(scatter->value)};
          }};
}

Tensor sparse_transposed(Tensor x) {
  const Entries entries = entries_of(x);
  const auto swapped = [&](Expr number) {
    const Write entry = entries.at(number);
    return Write{{entry.index[1], entry.index[0]}, entry.value};
  };
  return held(x.builder(), {{x.size(1), x.size(0)}, entries.count, swapped}, x.dtype());
}

Tensor from_coordinates(const Call& call) {
  const Tensor places = call.tensor("indices"), given = call.tensor("values");
  const Tensor values = cast(given, call.dtype_or("dtype", given.dtype()));
  const Shape shape = call.sizes("size");
  expect_indices(places);
  expect(shape.size() == 2 && values.rank() == 1, "only sparse matrices are supported");
  require_shape(places, {2, values.size(0)}, "the indices");
  for (int axis = 0; axis < 2; ++axis) check_indices(pick(places, 0, axis), shape[axis], Negative::refused);
  const auto entry = [&](Expr number) {
    return Write{{trusted(places.at({0, number}), shape[0]), trusted(places.at({1, number}), shape[1])},
                 values.at({number})};
  };
  return held(call.builder(), {shape, values.size(0), entry}, values.dtype());
}

Tensor sparse_product(Tensor sparse, Tensor dense) {
  if (dense.rank() == 1) return pick(sparse_product(sparse, unsqueeze(dense, 1)), 1, 0);
  Builder& builder = dense.builder();
  const Entries entries = entries_of(sparse);
  expect(dense.rank() == 2 && dense.dtype() == sparse.dtype(),
         "the other factor must be a matrix of the same type");
  builder.require_equal(sparse.size(1), dense.size(0), "the inner sizes of a product");
  const Tensor start = zeros(builder, {sparse.size(0), dense.size(1)}, compute_type(dense.dtype()));
  const Tensor sums =
      builder.scatter(start, {entries.count, dense.size(1)}, {Reducer::sum}, [&](const Index& i) {
        const Write entry = entries.at(i[0]);
        return Write{{entry.index[0], i[1]}, widen(entry.value) * widen(dense.at({entry.index[1], i[1]}))};
      });
  return cast(sums, dense.dtype());
}

}  // namespace

Function sparse_form(const Operator& op, const std::function<bool(std::string_view)>& is_sparse) {
  const std::string_view name = op.base_name();
  if (name.find("sparse_coo_tensor") != std::string_view::npos) return op.function;
  if (name == "coalesce" || name == "_coalesce" || name == "to_dense" || name == "_to_dense")
    return op.function;
  if (name == "t" || name == "numpy_T")
    return [](const Call& call) { return sparse_transposed(call.tensor("self")); };
  const bool adds = name == "addmm" || name == "_sparse_addmm";
  if (adds || name == "mm" || name == "_sparse_mm" || name == "matmul" || name == "mv") {
    const std::string left = op.parameters[adds ? 1 : 0].name, right = op.parameters[adds ? 2 : 1].name;
    expect(is_sparse(left) != is_sparse(right) && !(adds && is_sparse("self")),
           "one factor alone must be sparse");
    return [=, is_left = is_sparse(left)](const Call& call) {
      const Tensor a = call.tensor(left), b = call.tensor(right);
      const auto flipped = [](Tensor x) { return x.rank() == 2 ? transpose(x, 0, 1) : x; };
      const Tensor sums =
          is_left ? sparse_product(a, b) : flipped(sparse_product(sparse_transposed(b), flipped(a)));
      if (!adds) return sums;
      const Expr alpha = cast(call.scalar("alpha"), sums.dtype()),
                 beta = cast(call.scalar("beta"), sums.dtype());
      return elementwise(cast(call.tensor("self"), sums.dtype()), sums, [&](Expr start, Expr sum) {
        return select(beta == 0, alpha * sum, beta * start + alpha * sum);
      });
    };
  }
  throw UserError("a sparse tensor can only be transposed, multiplied by a dense one, or made dense");
}

void add_sparse_operators(Registry& registry) {
  const std::string options =
      "*, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
      "bool? pin_memory=None, bool? is_coalesced=None";
  add_alike(registry, {"sparse_coo_tensor.indices_size"},
            "Tensor indices, Tensor values, int[] size, " + options, from_coordinates);
  add_alike(registry, {"_sparse_coo_tensor_with_dims_and_tensors"},
            "int sparse_dim, int dense_dim, SymInt[] size, Tensor indices, Tensor values, " + options,
            from_coordinates);
  add_alike(registry, {"coalesce", "_coalesce"}, "Tensor self",
            [](const Call& call) { return call["self"]; });
  const Function needs_sparse = [](const Call&) -> Value { throw UserError("one factor must be sparse"); };
  add_alike(registry, {"_sparse_mm"}, "Tensor sparse, Tensor dense", needs_sparse);
  add_alike(registry, {"_sparse_addmm"},
            "Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1", needs_sparse);
}

}  // namespace ingot::aten
