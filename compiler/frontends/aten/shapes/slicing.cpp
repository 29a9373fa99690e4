// Views of part of a tensor, writing through them, and splitting.
#include "compiler/ops/shapes/slicing.h"

#include "compiler/frontends/aten/shape_operators.h"

namespace ingot::aten {
namespace {

int cut_axis(const Call& call) {
  const Tensor x = call.tensor("self");
  expect(x.rank() > 0, "a tensor of rank 0 has no dimension to cut");
  return call.axis("dim", x.rank());
}

Tensor sliced(const Call& call) {
  return python_slice(call.tensor("self"), cut_axis(call), call.has("start") ? call.size("start") : 0,
                      call.has("end") ? call.size("end") : endless, call.size("step"));
}

Tensor selected(const Call& call) {
  return checked_pick(call.tensor("self"), cut_axis(call), call.size("index"));
}

Tensor narrowed(const Call& call) {
  const int axis = cut_axis(call);
  const Expr start =
      call["start"].as<Tensor>() ? call.builder().item(call.tensor("start"), "start") : call.size("start");
  expect(start.dtype() == DType::index, "the start must be an integer");
  return checked_slice(call.tensor("self"), axis, start, call.size("length"));
}

Tensor diagonal(const Call& call) {
  const Tensor x = call.tensor(call.has("A") ? "A" : "self");
  return diagonal_of(x, call.integer("offset"), call.axis("dim1", x.rank()), call.axis("dim2", x.rank()));
}

Tensor unfolded(const Call& call) {
  const Tensor x = call.tensor("self");
  return windows_along(x, call.axis("dimension", x.rank()), call.size("size"), call.size("step"));
}

// The `_scatter` form of a view operator.
Function scattering(Tensor (*take_part)(const Call&)) {
  return [take_part](const Call& call) {
    const Tensor self = call.tensor("self");
    const Tensor part = take_part(call);
    return write_through(self, part, assigned_to(cast(call.tensor("src"), self.dtype()), part.shape()));
  };
}

Tensors split_by_sizes(const Call& call) {
  const Exprs lengths = call.sizes(call.has("split_sizes") ? "split_sizes" : "split_size");
  return split_by_lengths(call.tensor("self"), cut_axis(call), lengths);
}

Tensors split(const Call& call) {
  return split_every(call.tensor("self"), cut_axis(call), call.size("split_size"));
}

Tensors chunk(const Call& call) {
  return split_into_chunks(call.tensor("self"), cut_axis(call), call.size("chunks"));
}

Tensors split_along(const Call& call, int axis) {
  const Tensor x = call.tensor("self");
  expect(axis < x.rank(), "the tensor has too few dimensions to be split this way");
  return call.has("sections") ? split_into_sections(x, axis, call.size("sections"))
                              : split_at(x, axis, call.sizes("indices"));
}

Tensors split_by_tensor(const Call& call) {
  Builder& builder = call.builder();
  const Tensor cuts = call.tensor("tensor_indices_or_sections");
  expect_indices(cuts);
  expect_rank(cuts, 0, 1, "tensor_indices_or_sections");
  if (cuts.rank() == 0)
    return split_into_sections(call.tensor("self"), cut_axis(call), builder.item(cuts, "sections"));
  Exprs positions;
  for (int64_t at = 0, count = piece_count(builder, cuts.size(0)); at < count; ++at) {
    positions.push_back(builder.item(pick(cuts, 0, at), "split_position"));
  }
  return split_at(call.tensor("self"), cut_axis(call), positions);
}

void add_splitting(Registry& registry) {
  // PyTorch's schemas hide that the `unsafe_` forms give views too.
  for (const char* prefix : {"", "unsafe_"}) {
    const auto schema = [&](std::string_view name, std::string_view amount) {
      return fmt::format("{}{}(Tensor(a -> *) self, {}, int dim=0) -> Tensor(a)[]", prefix, name, amount);
    };
    registry.add(schema("split.Tensor", "SymInt split_size"), split);
    registry.add(schema("split_with_sizes", "SymInt[] split_sizes"), split_by_sizes);
    registry.add(schema("chunk", "int chunks"), chunk);
  }
  registry.add("split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]",
               split_by_sizes);
  registry.add("unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]",
               [](const Call& call) { return unstacked(call.tensor("self"), cut_axis(call)); });
  registry.add({"tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]",
                "tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]"},
               [](const Call& call) { return split_along(call, cut_axis(call)); });
  registry.add(
      "tensor_split.tensor_indices_or_sections(Tensor(a -> *) self, Tensor tensor_indices_or_sections, "
      "int dim=0) -> Tensor(a)[]",
      split_by_tensor);
  for (const int axis : {0, 1, 2}) {
    const Function function = [axis](const Call& call) {
      const int chosen = axis == 1 && call.tensor("self").rank() == 1 ? 0 : axis;
      const Tensors pieces = split_along(call, chosen);
      if (call.has("sections")) {
        call.builder().require_equal(pieces.front().size(chosen), pieces.back().size(chosen),
                                     "the sections' sizes");
      }
      return pieces;
    };
    const char letter = "vhd"[axis];
    registry.add(fmt::format("{}split.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]", letter),
                 function);
    registry.add(fmt::format("{}split.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]", letter),
                 function);
  }
}

}  // namespace

void add_slicing(Registry& registry) {
  registry.add(
      "slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, "
      "SymInt step=1) -> Tensor(a)",
      sliced);
  registry.add("select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)", selected);
  registry.add("narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)", narrowed);
  registry.add("narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)", narrowed);
  registry.add("diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)", diagonal);
  registry.add("linalg_diagonal(Tensor(a) A, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor(a)",
               diagonal);
  registry.add("unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)", unfolded);

  registry.add(
      "slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, "
      "SymInt step=1) -> Tensor",
      scattering(sliced));
  registry.add("select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
               scattering(selected));
  registry.add("diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> Tensor",
               scattering(diagonal));
  add_splitting(registry);
}

}  // namespace ingot::aten
