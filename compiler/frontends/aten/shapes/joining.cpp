// Tensors built from copies of others: concatenation, stacking, repetition and grids.
#include "compiler/ops/shapes/joining.h"

#include <algorithm>

#include "compiler/frontends/aten/shape_operators.h"

namespace ingot::aten {
namespace {

template <class Change>
Tensors each(Tensors tensors, const Change& change) {
  for (Tensor& x : tensors) x = change(x);
  return tensors;
}

Tensors promoted(const Tensors& tensors) {
  expect(!tensors.empty(), "the list of tensors is empty");
  DType type = tensors.front().dtype();
  for (const Tensor x : tensors) type = promote_types(type, x.dtype());
  return each(tensors, [&](Tensor x) { return cast(x, type); });
}

Tensor cat(const Tensors& tensors, int64_t dim) {
  Tensors parts = promoted(tensors);
  const Tensor widest = *std::ranges::max_element(parts, {}, &Tensor::rank);
  // Eager ignores tensors of shape [0], whatever the others' shape.
  std::erase_if(parts, [&](Tensor x) {
    expect(x.rank() > 0, "a tensor of rank 0 cannot be concatenated");
    if (x.rank() == widest.rank()) return x.rank() == 1 && x.size(0).is(0);
    expect(x.rank() == 1, "the tensors to concatenate differ in rank");
    x.builder().require(x.size(0) == 0, {"the tensors to concatenate differ in rank"});
    return true;
  });
  return parts.empty() ? widest : concatenate(parts, wrap_axis(dim, widest.rank()));
}

Tensor stack(const Tensors& tensors, int64_t dim) {
  return cat(each(tensors, [&](Tensor x) { return unsqueeze(x, wrap_axis(dim, x.rank() + 1)); }), dim);
}

Tensor at_least(Tensor x, int rank) {
  return rank == 3 && x.rank() < 3 ? unsqueeze(with_rank(x, 2), 2) : with_rank(x, rank);
}

Tensors all_at_least(const Call& call, int rank) {
  return each(call.tensors("tensors"), [&](Tensor x) { return at_least(x, rank); });
}

Tensor pad_sequence(const Call& call) {
  const Tensors sequences = promoted(call.tensors("sequences"));
  Expr longest = 0;
  for (const Tensor x : sequences) {
    expect(x.rank() > 0, "a sequence needs at least one dimension");
    longest = max(longest, x.size(0));
  }
  const bool pads_left = call.string("padding_side") == "left";
  const auto padded = [&](Tensor x) {
    const Exprs none(x.rank(), Expr(0));
    const Exprs missing = with(none, 0, longest - x.size(0));
    return pad(x, pads_left ? missing : none, pads_left ? none : missing,
               cast(call.scalar("padding_value"), x.dtype()));
  };
  return stack(each(sequences, padded), call.flag("batch_first") ? 0 : 1);
}

// Pads each tensor until `dim` divides into the chunks, and joins the tensors chunk by chunk.
Tensor chunk_cat(const Call& call) {
  const Expr chunks = call.integer("num_chunks");
  expect(chunks.as_int() > 0, "the number of chunks must be positive");
  const auto in_chunks = [&](Tensor x) {
    expect(x.rank() > 0, "a tensor of rank 0 cannot be chunked");
    const int axis = call.axis("dim", x.rank());
    const Expr length = ceil_div(x.size(axis), chunks);
    const Exprs none(x.rank(), Expr(0));
    const Tensor padded =
        pad(x, none, with(none, axis, length * chunks - x.size(axis)), integer(0, x.dtype()));
    const Expr rest = product(last_of(x.shape(), x.rank() - axis - 1));
    return reshape(padded, joined(first_of(x.shape(), axis), {chunks, length * rest}));
  };
  return cat(each(call.tensors("tensors"), in_chunks), -1);
}

void add_stacking(Registry& registry) {
  registry.add({"cat(Tensor[] tensors, int dim=0) -> Tensor", "concat(Tensor[] tensors, int dim=0) -> Tensor",
                "concatenate(Tensor[] tensors, int dim=0) -> Tensor",
                "prims::cat(Tensor[] tensors, int dim) -> Tensor"},
               [](const Call& call) { return cat(call.tensors("tensors"), call.integer("dim")); });
  registry.add(
      {"stack(Tensor[] tensors, int dim=0) -> Tensor", "_stack(Tensor[] tensors, int dim=0) -> Tensor"},
      [](const Call& call) { return stack(call.tensors("tensors"), call.integer("dim")); });
  registry.add("hstack(Tensor[] tensors) -> Tensor", [](const Call& call) {
    const Tensors parts = promoted(all_at_least(call, 1));
    return cat(parts, parts.front().rank() == 1 ? 0 : 1);
  });
  registry.add({"vstack(Tensor[] tensors) -> Tensor", "row_stack(Tensor[] tensors) -> Tensor"},
               [](const Call& call) { return cat(all_at_least(call, 2), 0); });
  registry.add("dstack(Tensor[] tensors) -> Tensor",
               [](const Call& call) { return cat(all_at_least(call, 3), 2); });
  registry.add("column_stack(Tensor[] tensors) -> Tensor", [](const Call& call) {
    return cat(each(all_at_least(call, 1), [](Tensor x) { return x.rank() == 1 ? unsqueeze(x, 1) : x; }), 1);
  });
  for (const int rank : {1, 2, 3}) {
    // PyTorch's schemas do not say so, but the result is a view.
    registry.add(fmt::format("atleast_{}d(Tensor(a) self) -> Tensor(a)", rank),
                 [rank](const Call& call) { return at_least(call.tensor("self"), rank); });
    registry.add(fmt::format("atleast_{}d.Sequence(Tensor(a)[] tensors) -> Tensor(a)[]", rank),
                 [rank](const Call& call) { return all_at_least(call, rank); });
  }
  registry.add("block_diag(Tensor[] tensors) -> Tensor",
               [](const Call& call) { return block_diagonal(promoted(all_at_least(call, 2))); });
  registry.add("_chunk_cat(Tensor[] tensors, int dim, int num_chunks) -> Tensor", chunk_cat);
  registry.add(
      "pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0.0, "
      "str padding_side=\"right\") -> Tensor",
      pad_sequence);
}

}  // namespace

void add_joining(Registry& registry) {
  add_stacking(registry);
  registry.add("repeat(Tensor self, SymInt[] repeats) -> Tensor",
               [](const Call& call) { return tiled(call.tensor("self"), call.sizes("repeats")); });
  registry.add("tile(Tensor self, SymInt[] dims) -> Tensor", [](const Call& call) {
    Exprs repeats = call.sizes("dims");
    while (std::ssize(repeats) < call.tensor("self").rank()) repeats = inserted(repeats, 0, 1);
    return tiled(call.tensor("self"), repeats);
  });
  registry.add({"meshgrid(Tensor(a)[] tensors) -> Tensor(a)[]",
                "meshgrid.indexing(Tensor(a)[] tensors, *, str indexing) -> Tensor(a)[]"},
               [](const Call& call) {
                 return meshgrid(call.tensors("tensors"),
                                 call.has("indexing") && call.string("indexing") == "xy");
               });
  registry.add("cartesian_prod(Tensor(a)[] tensors) -> Tensor(a)", [](const Call& call) {
    const Tensors columns = each(meshgrid(call.tensors("tensors"), false), flattened);
    return columns.size() == 1 ? columns.front() : stack(columns, 1);
  });
  registry.add("combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor",
               [](const Call& call) {
                 return combinations(call.tensor("self"), call.integer("r"), call.flag("with_replacement"));
               });
}

}  // namespace ingot::aten
