// Tensors built from copies of others: concatenation, stacking, repetition and grids.
#include <algorithm>
#include <utility>

#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/composites/scan.h"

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

Tensor repeated(Tensor self, const Exprs& repeats) {
  expect(std::ssize(repeats) >= self.rank(), "there are fewer repeats than dimensions");
  const Tensor x = with_rank(self, static_cast<int>(repeats.size()));
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.builder().require(repeats[axis] >= 0, {"cannot repeat {} times", {repeats[axis]}});
    shape.push_back(x.size(axis) * repeats[axis]);
  }
  return view(x, shape, [&](Index i) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!repeats[axis].is(1)) i[axis] = i[axis] % x.size(axis);
    }
    return i;
  });
}

Tensors meshgrid(const Tensors& tensors, bool is_cartesian) {
  const Tensors vectors = each(tensors, [](Tensor x) {
    expect_rank(x, 0, 1, "tensors");
    return with_rank(x, 1);
  });
  const auto place = [&](size_t at) { return is_cartesian && vectors.size() > 1 && at < 2 ? 1 - at : at; };
  Shape shape(vectors.size());
  for (size_t at = 0; at < vectors.size(); ++at) shape[place(at)] = vectors[at].size(0);
  Tensors grids;
  for (size_t at = 0; at < vectors.size(); ++at) {
    grids.push_back(view(vectors[at], shape, [&](const Index& i) { return Index{i[place(at)]}; }));
  }
  return grids;
}

Tensor combinations(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.tensor("self");
  const int64_t length = call.integer("r");
  expect_rank(x, 1, 1, "self");
  expect(length >= 0 && length <= 64, "the length of a combination is out of range");
  if (length == 0) return zeros(builder, {0}, x.dtype());
  const Shape grid(length, x.size(0));
  const bool may_repeat = call.flag("with_replacement");
  const Tensor chosen = true_positions(builder.map(grid, [&](const Index& i) {
    Expr ascends = boolean(true);
    for (int at = 1; at < length; ++at)
      ascends = ascends && (may_repeat ? i[at - 1] <= i[at] : i[at - 1] < i[at]);
    return ascends;
  }));
  return builder.map({chosen.size(0), length}, [&](const Index& i) {
    return x.at({entry_at(unflatten_index(trusted(chosen.at({i[0]}), product(grid)), grid), i[1])});
  });
}

Tensor block_diagonal(const Call& call) {
  const Tensors blocks = promoted(all_at_least(call, 2));
  Expr width = 0;
  for (const Tensor block : blocks) {
    expect_rank(block, 0, 2, "tensors");
    width = width + block.size(1);
  }
  Expr before = 0;
  return concatenate(each(blocks,
                          [&](Tensor block) {
                            const Expr start = std::exchange(before, before + block.size(1));
                            return pad(block, {0, start}, {0, width - before}, integer(0, block.dtype()));
                          }),
                     0);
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
  registry.add("block_diag(Tensor[] tensors) -> Tensor", block_diagonal);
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
               [](const Call& call) { return repeated(call.tensor("self"), call.sizes("repeats")); });
  registry.add("tile(Tensor self, SymInt[] dims) -> Tensor", [](const Call& call) {
    Exprs repeats = call.sizes("dims");
    while (std::ssize(repeats) < call.tensor("self").rank()) repeats = inserted(repeats, 0, 1);
    return repeated(call.tensor("self"), repeats);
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
  registry.add("combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor", combinations);
}

}  // namespace ingot::aten
