// Views of all of a tensor: reshaping, permuting and broadcasting.
#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/shapes/reshaping.h"

namespace ingot::aten {
namespace {

Tensor swapped(const Call& call, std::string_view a, std::string_view b) {
  const Tensor x = call.tensor("self");
  return x.rank() == 0 ? x : transpose(x, call.axis(a, x.rank()), call.axis(b, x.rank()));
}

Tensor moved(const Call& call) {
  const Tensor x = call.tensor("self");
  return move_axes(x, call.axes("source", x.rank()), call.axes("destination", x.rank()));
}

Tensor broadcast_in_dim(const Call& call) {
  const Tensor x = call.tensor("a");
  const Shape shape = call.sizes("shape");
  const Axes places = call.axes("broadcast_dimensions", static_cast<int>(shape.size()));
  expect(std::ssize(places) == x.rank() && places.size() <= shape.size(), "each dimension needs a place");
  Shape placed(shape.size(), Expr(1));
  for (int axis = 0; axis < x.rank(); ++axis) placed[places[axis]] = x.size(axis);
  return broadcast_to(reshape(x, placed), shape);
}

void add_reshaping(Registry& registry) {
  const Function to_size = [](const Call& call) { return reshaped(call.tensor("self"), call.sizes("size")); };
  registry.add("view(Tensor(a) self, SymInt[] size) -> Tensor(a)", to_size);
  registry.add("_reshape_alias(Tensor(a) self, SymInt[] size, SymInt[] stride) -> Tensor(a)", to_size);
  registry.add({"_unsafe_view(Tensor self, SymInt[] size) -> Tensor",
                "_reshape_copy(Tensor self, SymInt[] size) -> Tensor"},
               to_size);
  registry.add("reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)",
               [](const Call& call) { return reshaped(call.tensor("self"), call.sizes("shape")); });
  registry.add({"view_as(Tensor(a) self, Tensor other) -> Tensor(a)",
                "reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)"},
               [](const Call& call) { return reshape(call.tensor("self"), call.tensor("other").shape()); });
  registry.add("ravel(Tensor(a) self) -> Tensor(a)",
               [](const Call& call) { return flattened(call.tensor("self")); });
  registry.add("flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
               [](const Call& call) {
                 const Tensor x = call.tensor("self");
                 return flatten_axes(x, call.axis("start_dim", x.rank()), call.axis("end_dim", x.rank()));
               });
  registry.add("unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)", [](const Call& call) {
    const Tensor x = call.tensor("self");
    return unflatten_axis(x, call.axis("dim", x.rank()), call.sizes("sizes"));
  });
  for (const char* schema :
       {"squeeze(Tensor(a) self) -> Tensor(a)", "squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)",
        "squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)"}) {
    registry.add(schema, [](const Call& call) {
      const Tensor x = call.tensor("self");
      return squeezed(x, call.has("dim") ? call.axes("dim", x.rank()) : identity_order(x.rank()));
    });
  }
  registry.add("unsqueeze(Tensor(a) self, int dim) -> Tensor(a)", [](const Call& call) {
    const Tensor x = call.tensor("self");
    return unsqueeze(x, call.axis("dim", x.rank() + 1));
  });
}

void add_permuting(Registry& registry) {
  registry.add("permute(Tensor(a) self, int[] dims) -> Tensor(a)", [](const Call& call) {
    const Tensor x = call.tensor("self");
    return permute(x, call.axes("dims", x.rank()));
  });
  const Function swap_dims = [](const Call& call) { return swapped(call, "dim0", "dim1"); };
  registry.add("transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", swap_dims);
  registry.add("swapdims(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", swap_dims);
  registry.add("swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)",
               [](const Call& call) { return swapped(call, "axis0", "axis1"); });
  const Function swap_last = [](const Call& call) {
    const Tensor x = call.tensor("self");
    return x.rank() < 2 ? x : transpose(x, x.rank() - 2, x.rank() - 1);
  };
  registry.add("t(Tensor(a) self) -> Tensor(a)", swap_last);
  registry.add({"mT(Tensor(a) self) -> Tensor(a)", "mH(Tensor(a) self) -> Tensor(a)",
                "adjoint(Tensor(a) self) -> Tensor(a)", "matrix_H(Tensor(a) self) -> Tensor(a)"},
               swap_last);
  registry.add("numpy_T(Tensor(a) self) -> Tensor(a)", [](const Call& call) {
    const Axes axes = identity_order(call.tensor("self").rank());
    return permute(call.tensor("self"), {axes.rbegin(), axes.rend()});
  });
  registry.add({"movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
                "movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
                "moveaxis.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
                "moveaxis.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)"},
               moved);
}

void add_broadcasting(Registry& registry) {
  const Function to_size = [](const Call& call) { return expanded(call.tensor("self"), call.sizes("size")); };
  registry.add("expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)", to_size);
  registry.add("broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)", to_size);
  registry.add("expand_as(Tensor(a) self, Tensor other) -> Tensor(a)",
               [](const Call& call) { return expanded(call.tensor("self"), call.tensor("other").shape()); });
  registry.add("broadcast_tensors(Tensor(a)[] tensors) -> Tensor(a)[]", [](const Call& call) {
    Tensors tensors = call.tensors("tensors");
    Shape shape;
    for (const Tensor x : tensors) shape = broadcast_shapes(call.builder(), shape, x.shape());
    for (Tensor& x : tensors) x = broadcast_to(x, shape);
    return tensors;
  });
}

void add_prims(Registry& registry) {
  registry.add(
      "prims::broadcast_in_dim(Tensor(a) a, SymInt[] shape, int[] broadcast_dimensions) -> Tensor(a)",
      broadcast_in_dim);
  registry.add("prims::reshape(Tensor a, SymInt[] shape) -> Tensor",
               [](const Call& call) { return reshape(call.tensor("a"), call.sizes("shape")); });
  registry.add("prims::transpose(Tensor(a) a, int[] permutation) -> Tensor(a)", [](const Call& call) {
    const Tensor x = call.tensor("a");
    return permute(x, call.axes("permutation", x.rank()));
  });
  registry.add("prims::squeeze(Tensor(a) a, int[] dimensions) -> Tensor(a)", [](const Call& call) {
    const Tensor x = call.tensor("a");
    return squeezed(x, call.axes("dimensions", x.rank()));
  });
  registry.add({"prims::collapse_view(Tensor(a) a, int start, int end) -> Tensor(a)",
                "prims::collapse(Tensor a, int start, int end) -> Tensor"},
               [](const Call& call) {
                 const Tensor x = call.tensor("a");
                 return flatten_axes(x, call.axis("start", x.rank()), call.axis("end", x.rank()));
               });
  registry.add("prims::split_dim(Tensor(a) a, int dim, SymInt outer_length) -> Tensor(a)",
               [](const Call& call) {
                 const Tensor x = call.tensor("a");
                 return unflatten_axis(x, call.axis("dim", x.rank()), {call.size("outer_length"), -1});
               });
}

}  // namespace

void add_views(Registry& registry) {
  add_reshaping(registry);
  add_permuting(registry);
  add_broadcasting(registry);
  add_prims(registry);
}

}  // namespace ingot::aten
