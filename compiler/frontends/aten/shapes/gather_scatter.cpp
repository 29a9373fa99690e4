// Reading and writing at positions along one axis: gather, scatter, index_* and their kin.
#include "compiler/ops/indexing/gather_scatter.h"

#include "compiler/frontends/aten/shape_operators.h"

namespace ingot::aten {
namespace {

// Eager treats rank 0 as one element along axis 0 throughout this family.
Tensor ranked(const Call& call, std::string_view name) { return with_rank(call.tensor(name), 1); }

int axis_of(const Call& call) { return call.axis("dim", call.tensor("self").rank()); }

Places slices_of(const Call& call, Negative negative) {
  const Tensor x = ranked(call, "self");
  return slice_places(x, axis_of(call), ranked(call, "index"), negative);
}

Reducer reducer_named(std::string_view name) {
  if (name == "sum" || name == "add" || name == "mean") return Reducer::sum;
  if (name == "prod" || name == "multiply") return Reducer::product;
  if (name == "amax") return Reducer::max;
  if (name == "amin") return Reducer::min;
  throw UserError("unknown reduction '{}'", name);
}

// Eager's scatters fold in the compute type. Its other writes round after each term.
Tensor write_as_asked(const Call& call, const Places& places, const Element& value,
                      std::string_view reduction, bool rounds_once = false) {
  const Tensor x = ranked(call, "self");
  const Shape shape = call.tensor("self").shape();
  if (call.has("reduce")) reduction = call.string("reduce");
  if (reduction.empty()) return reshape(write_at(x, places, value), shape);
  const Folding folding{.reducer = reducer_named(reduction),
                        .averages = reduction == "mean",
                        .includes_target = !call.has("include_self") || call.flag("include_self"),
                        .rounds_once = rounds_once};
  return reshape(fold_at(x, places, value, folding), shape);
}

Function scatter(std::string_view reduction = {}) {
  return [reduction](const Call& call) {
    const Tensor index = ranked(call, "index");
    if (index.numel().is(0)) return call.tensor("self");
    const Places places = element_places(ranked(call, "self"), axis_of(call), index, Negative::refused);
    if (!call.has("value")) require_covers(ranked(call, "src"), index);
    const Element value =
        call.has("value") ? everywhere(call.scalar("value")) : elements_of(ranked(call, "src"));
    return write_as_asked(call, places, value, reduction, /*rounds_once=*/true);
  };
}

Function write_slices(std::string_view reduction = {}) {
  return [reduction](const Call& call) {
    const Places places = slices_of(call, Negative::refused);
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
  return write_as_asked(call, slices_of(call, Negative::wraps), everywhere(value), {});
}

Tensor gather(const Call& call) {
  const Tensor x = ranked(call, "self");
  const Tensor index = call.tensor("index");
  if (index.numel().is(0)) return zeros(call.builder(), index.shape(), x.dtype());
  return reshape(read_at(x, element_places(x, axis_of(call), with_rank(index, 1), Negative::refused)),
                 index.shape());
}

Tensor take_along_dim(const Call& call) {
  Tensor x = call.tensor("self");
  Tensor index = call.tensor("indices");
  if (!call.has("dim")) return read_at(x, flat_places(x, flattened(index)));
  expect(x.rank() == index.rank() && x.rank() > 0, "the indices and the tensor differ in rank");
  const int axis = axis_of(call);
  const Shape shape =
      broadcast_shapes(call.builder(), with(x.shape(), axis, 1), with(index.shape(), axis, 1));
  x = broadcast_to(x, with(shape, axis, x.size(axis)));
  index = broadcast_to(index, with(shape, axis, index.size(axis)));
  return read_at(x, element_places(x, axis, index, Negative::wraps));
}

Tensor put(const Call& call) {
  const Tensor x = call.tensor("self");
  const Tensor index = call.tensor("index");
  return write_at(x, flat_places(x, index), elements_of(reshape(call.tensor("source"), index.shape())),
                  call.flag("accumulate") ? std::optional(Reducer::sum) : std::nullopt);
}

}  // namespace

void add_gather_scatter(Registry& registry) {
  registry.add("gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor", gather);
  registry.add("take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", take_along_dim);
  registry.add("take(Tensor self, Tensor index) -> Tensor", [](const Call& call) {
    return read_at(call.tensor("self"), flat_places(call.tensor("self"), call.tensor("index")));
  });
  registry.add("index_select(Tensor self, int dim, Tensor index) -> Tensor", [](const Call& call) {
    const Tensor result = read_at(ranked(call, "self"), slices_of(call, Negative::refused));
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
