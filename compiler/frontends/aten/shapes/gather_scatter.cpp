// Reading and writing at positions along one axis: gather, scatter, index_* and their kin.
#include "compiler/frontends/aten/shape_operators.h"

namespace ingot::aten {
namespace {

// One place in a tensor for each point of `domain`.
struct Places {
  Shape domain;
  std::function<Index(const Index&)> locate;
  bool is_unique = false;
  bool folds_in_compute_type = false;  // Eager's scatters do. Its other writes round after each term.
};

// Eager treats rank 0 as one element along axis 0 throughout this family.
Tensor ranked(const Call& call, std::string_view name) { return with_rank(call.tensor(name), 1); }

int axis_of(const Call& call) { return call.axis("dim", call.tensor("self").rank()); }

// The points of `index` must exist in `x`, along every axis but `except`.
void require_covers(Tensor x, Tensor index, int except) {
  expect(x.rank() == index.rank(), "the index and the tensor differ in rank");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == except || x.builder().proves(index.size(axis) <= x.size(axis))) continue;
    x.builder().require(
        index.size(axis) <= x.size(axis) || index.numel() == 0,
        {"the index has size {} where the tensor has only {}", {index.size(axis), x.size(axis)}});
  }
}

// Each element of `index` names its own position along `axis`, as in gather.
Places element_places(Tensor x, int axis, Tensor index, Negative negative) {
  expect_indices(index);
  require_covers(x, index, axis);
  check_indices(index, x.size(axis), negative);
  return {index.shape(),
          [=](const Index& i) { return with(i, axis, subscript(index.at(i), x.size(axis), negative)); },
          index.size(axis).is(1)};
}

// Each element of `index` names a whole slice, as in index_select.
Places slice_places(const Call& call, Negative negative) {
  const Tensor x = ranked(call, "self");
  const Tensor index = ranked(call, "index");
  const int axis = axis_of(call);
  expect_indices(index);
  expect_rank(index, 0, 1, "index");
  check_indices(index, x.size(axis), negative);
  return {
      with(x.shape(), axis, index.size(0)),
      [=](const Index& i) { return with(i, axis, subscript(index.at({i[axis]}), x.size(axis), negative)); },
      index.size(0).is(1)};
}

// Each element of `index` is a row-major position, as in take.
Places flat_places(Tensor x, Tensor index) {
  expect_indices(index);
  check_indices(index, x.numel(), Negative::wraps);
  return {index.shape(), [=](const Index& i) {
            return unflatten_index(subscript(index.at(i), x.numel(), Negative::wraps), x.shape());
          }};
}

Tensor read(Tensor x, const Places& places) {
  return x.builder().map(places.domain, [&](const Index& i) { return x.at(places.locate(i)); });
}

Tensor write(Tensor x, const Places& places, const Element& value, std::optional<Reducer> combine = {}) {
  return x.builder().scatter(x, places.domain, {combine, places.is_unique}, [&](const Index& i) {
    return Write{places.locate(i), cast(value(i), x.dtype())};
  });
}

Element constant(Expr value) {
  return [value](const Index&) { return value; };
}

Element elements_of(Tensor x) {
  return [x](const Index& i) { return x.at(i); };
}

Reducer reducer_named(std::string_view name) {
  if (name == "sum" || name == "add" || name == "mean") return Reducer::sum;
  if (name == "prod" || name == "multiply") return Reducer::product;
  if (name == "amax") return Reducer::max;
  if (name == "amin") return Reducer::min;
  throw UserError("unknown reduction '{}'", name);
}

// Folds the values into `x` with the reduction that eager calls `name`.
Tensor write_reduced(Tensor x, const Places& places, const Element& value, std::string_view name,
                     bool includes_self) {
  if (places.folds_in_compute_type && is_half(x.dtype())) {
    const auto rounded = [&](const Index& i) { return cast(value(i), x.dtype()); };
    return cast(write_reduced(cast(x, DType::f32), places, rounded, name, includes_self), x.dtype());
  }
  const Reducer reducer = reducer_named(name);
  if (!includes_self) x = write(x, places, constant(identity_of(reducer, x.dtype())));
  const Tensor folded = write(x, places, value, reducer);
  if (name != "mean") return folded;
  const Tensor start = full(x.builder(), x.shape(), integer(includes_self ? 1 : 0, DType::i64));
  return elementwise(folded, write(start, places, constant(1), Reducer::sum), [&](Expr sum, Expr count) {
    const DType wide = is_float(x.dtype()) ? compute_type(x.dtype()) : DType::i64;
    return cast(cast(sum, wide) / cast(max(count, 1), wide), x.dtype());
  });
}

Tensor write_as_asked(const Call& call, const Places& places, const Element& value,
                      std::string_view reduction) {
  const Tensor x = ranked(call, "self");
  if (call.has("reduce")) reduction = call.string("reduce");
  const bool includes_self = !call.has("include_self") || call.flag("include_self");
  const Tensor result =
      reduction.empty() ? write(x, places, value) : write_reduced(x, places, value, reduction, includes_self);
  return reshape(result, call.tensor("self").shape());
}

Function scatter(std::string_view reduction = {}) {
  return [reduction](const Call& call) {
    const Tensor index = ranked(call, "index");
    if (index.numel().is(0)) return call.tensor("self");
    Places places = element_places(ranked(call, "self"), axis_of(call), index, Negative::refused);
    places.folds_in_compute_type = true;
    if (call.has("value")) return write_as_asked(call, places, constant(call.scalar("value")), reduction);
    require_covers(ranked(call, "src"), index, -1);
    return write_as_asked(call, places, elements_of(ranked(call, "src")), reduction);
  };
}

Function write_slices(std::string_view reduction = {}) {
  return [reduction](const Call& call) {
    const Places places = slice_places(call, Negative::refused);
    Tensor source = ranked(call, "source");
    require_same_shape(call.builder(), source.shape(), places.domain,
                       "the sizes of the source and of the indexed slices");
    if (call.has("alpha") && call.scalar("alpha").as_float() != 1.0) {
      const Expr alpha = cast(call.scalar("alpha"), source.dtype());
      source =
          elementwise(source, [&](Expr x) { return x.dtype() == DType::boolean ? x && alpha : x * alpha; });
    }
    return write_as_asked(call, places, elements_of(source), reduction);
  };
}

Tensor index_fill(const Call& call) {
  const Expr value = only_element(as_tensor(call.builder(), call["value"], call.tensor("self").dtype()));
  return write_as_asked(call, slice_places(call, Negative::wraps), constant(value), {});
}

Tensor gather(const Call& call) {
  const Tensor x = ranked(call, "self");
  const Tensor index = call.tensor("index");
  if (index.numel().is(0)) return zeros(call.builder(), index.shape(), x.dtype());
  return reshape(read(x, element_places(x, axis_of(call), with_rank(index, 1), Negative::refused)),
                 index.shape());
}

Tensor take_along_dim(const Call& call) {
  Tensor x = call.tensor("self");
  Tensor index = call.tensor("indices");
  if (!call.has("dim")) return read(x, flat_places(x, flattened(index)));
  expect(x.rank() == index.rank() && x.rank() > 0, "the indices and the tensor differ in rank");
  const int axis = axis_of(call);
  const Shape shape =
      broadcast_shapes(call.builder(), with(x.shape(), axis, 1), with(index.shape(), axis, 1));
  x = broadcast_to(x, with(shape, axis, x.size(axis)));
  index = broadcast_to(index, with(shape, axis, index.size(axis)));
  return read(x, element_places(x, axis, index, Negative::wraps));
}

Tensor put(const Call& call) {
  const Tensor x = call.tensor("self");
  const Tensor index = call.tensor("index");
  return write(x, flat_places(x, index), elements_of(reshape(call.tensor("source"), index.shape())),
               call.flag("accumulate") ? std::optional(Reducer::sum) : std::nullopt);
}

// Zeros with `space` as their last sizes, and each of `x` at the position in that space that `indices` gives.
Tensor unpool(Tensor x, Tensor indices, const Shape& space, std::optional<Reducer> combine = {}) {
  const int leading = x.rank() - static_cast<int>(space.size());
  expect(leading >= 1, "the tensor has too few dimensions for the output size");
  expect_indices(indices);
  require_same_shape(x.builder(), x.shape(), indices.shape(), "the sizes of the values and of the indices");
  check_indices(indices, product(space), Negative::refused);
  const Places places{x.shape(), [&](const Index& i) {
                        return joined(first_of(i, leading),
                                      unflatten_index(trusted(indices.at(i), product(space)), space));
                      }};
  return write(zeros(x.builder(), joined(first_of(x.shape(), leading), space), x.dtype()), places,
               elements_of(x), combine);
}

}  // namespace

void add_gather_scatter(Registry& registry) {
  registry.add("gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor", gather);
  registry.add("take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", take_along_dim);
  registry.add("take(Tensor self, Tensor index) -> Tensor", [](const Call& call) {
    return read(call.tensor("self"), flat_places(call.tensor("self"), call.tensor("index")));
  });
  registry.add("index_select(Tensor self, int dim, Tensor index) -> Tensor", [](const Call& call) {
    const Tensor result = read(ranked(call, "self"), slice_places(call, Negative::refused));
    return call.tensor("self").rank() == 0 ? reshape(result, {}) : result;
  });

  registry.add(
      {"scatter.src(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
       "scatter.value(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
       "scatter.reduce(Tensor self, int dim, Tensor index, Tensor src, *, str reduce) -> Tensor",
       "scatter.value_reduce(Tensor self, int dim, Tensor index, Scalar value, *, str reduce) -> Tensor"},
      scatter());
  registry.add(
      "scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, "
      "bool include_self=True) -> Tensor",
      scatter());
  registry.add("scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor", scatter("sum"));
  registry.add({"index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
                "index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, "
                "bool include_self=True) -> Tensor"},
               write_slices());
  registry.add("index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) -> Tensor",
               write_slices("sum"));
  registry.add({"index_fill.int_Scalar(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
                "index_fill.int_Tensor(Tensor self, int dim, Tensor index, Tensor value) -> Tensor"},
               index_fill);
  registry.add("put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor", put);
  registry.add({"max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size) -> Tensor",
                "max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, "
                "int[3] padding) -> Tensor"},
               [](const Call& call) {
                 return unpool(call.tensor("self"), call.tensor("indices"), call.sizes("output_size"));
               });
  registry.add(
      "max_pool2d_with_indices_backward(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] stride, "
      "int[2] padding, int[2] dilation, bool ceil_mode, Tensor indices) -> Tensor",
      [](const Call& call) {
        const Shape space = last_of(with_rank(call.tensor("self"), 2).shape(), 2);
        return unpool(call.tensor("grad_output"), call.tensor("indices"), space, Reducer::sum);
      });
}

}  // namespace ingot::aten
