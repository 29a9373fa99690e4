// Copies with the elements in other places: flips, rolls, triangles, diagonals and shuffles.
#include "compiler/ops/shapes/rearranging.h"

#include "compiler/frontends/aten/shape_operators.h"

namespace ingot::aten {
namespace {

Tensor roll(const Call& call) {
  const Tensor x = call.tensor("self");
  const Axes axes = call.axes("dims", x.rank());  // They may repeat.
  if (!axes.empty()) return rolled(x, call.sizes("shifts"), axes);
  return reshape(rolled(flattened(x), call.sizes("shifts"), {0}), x.shape());
}

Tensor rot90(const Call& call) {
  const Tensor x = call.tensor("self");
  const Axes plane = call.axes("dims", x.rank());
  expect(plane.size() == 2 && plane[0] != plane[1], "a rotation needs two different dimensions");
  const int64_t turns = call.integer("k") & 3;
  if (turns % 2 == 0) return turns == 0 ? x : flipped(x, plane);
  return transpose(flipped(x, {plane[turns == 1 ? 1 : 0]}), plane[0], plane[1]);
}

Tensor fill_diagonal(const Call& call) {
  const Tensor x = call.tensor("self");
  expect_rank(x, 2, any_rank, "self");
  const bool wraps = call.flag("wrap") && x.rank() == 2;
  return call.builder().map(x.shape(), [&](const Index& i) {
    const Expr row = wraps ? i[0] % (x.size(1) + 1) : i[0];
    Expr is_diagonal = boolean(true);
    for (int axis = 1; axis < x.rank(); ++axis) is_diagonal = is_diagonal && i[axis] == row;
    return select(is_diagonal, cast(call.scalar("fill_value"), x.dtype()), x.at(i));
  });
}

void add_diagonals(Registry& registry) {
  registry.add("tril(Tensor self, SymInt diagonal=0) -> Tensor", [](const Call& call) {
    return triangle(call.tensor("self"), Triangle::lower, call.size("diagonal"));
  });
  registry.add("triu(Tensor self, SymInt diagonal=0) -> Tensor", [](const Call& call) {
    return triangle(call.tensor("self"), Triangle::upper, call.size("diagonal"));
  });
  registry.add("diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
               [](const Call& call) {
                 const Tensor x = call.tensor("self");
                 expect_rank(x, 1, any_rank, "self");
                 return on_diagonal(x, call.integer("offset"), call.axis("dim1", x.rank() + 1),
                                    call.axis("dim2", x.rank() + 1));
               });
  registry.add("diagflat(Tensor self, int offset=0) -> Tensor", [](const Call& call) {
    return on_diagonal(flattened(call.tensor("self")), call.integer("offset"), 0, 1);
  });
  registry.add("diag(Tensor self, int diagonal=0) -> Tensor", [](const Call& call) {
    const Tensor x = call.tensor("self");
    expect_rank(x, 1, 2, "self");
    const int64_t offset = call.integer("diagonal");
    return x.rank() == 1 ? on_diagonal(x, offset, 0, 1) : diagonal_of(x, offset, 0, 1);
  });
  registry.add("fill_diagonal_(Tensor(a!) self, Scalar fill_value, bool wrap=False) -> Tensor(a!)",
               fill_diagonal);
}

}  // namespace

void add_rearranging(Registry& registry) {
  registry.add({"flip(Tensor self, int[] dims) -> Tensor", "prims::rev(Tensor a, int[] dims) -> Tensor"},
               [](const Call& call) {
                 const Tensor x = call.tensor(call.has("a") ? "a" : "self");
                 return flipped(x, call.axes("dims", x.rank()));
               });
  registry.add("flipud(Tensor self) -> Tensor",
               [](const Call& call) { return flipped(call.tensor("self"), {0}); });
  registry.add("fliplr(Tensor self) -> Tensor", [](const Call& call) {
    return flipped(call.tensor("self"), {wrap_axis(1, call.tensor("self").rank())});
  });
  registry.add("roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor", roll);
  for (const int way : {1, -1}) {
    registry.add(fmt::format("fft_{}fftshift(Tensor self, int[1]? dim=None) -> Tensor", way > 0 ? "" : "i"),
                 [way](const Call& call) {
                   const Tensor x = call.tensor("self");
                   expect_rank(x, 1, any_rank, "the input");
                   const Axes axes = call.has("dim") ? call.axes("dim", x.rank()) : identity_order(x.rank());
                   Exprs shifts;
                   for (const int axis : axes) shifts.push_back(way * (x.size(axis) / 2));
                   return rolled(x, shifts, axes);
                 });
  }
  registry.add("rot90(Tensor self, int k=1, int[] dims=[0,1]) -> Tensor", rot90);
  registry.add("pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", [](const Call& call) {
    return pixel_shuffle(call.tensor("self"), call.size("upscale_factor"));
  });
  registry.add("pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", [](const Call& call) {
    return pixel_unshuffle(call.tensor("self"), call.size("downscale_factor"));
  });
  registry.add({"channel_shuffle(Tensor self, SymInt groups) -> Tensor",
                "native_channel_shuffle(Tensor self, SymInt groups) -> Tensor"},
               [](const Call& call) { return channel_shuffle(call.tensor("self"), call.size("groups")); });
  add_diagonals(registry);
}

}  // namespace ingot::aten
