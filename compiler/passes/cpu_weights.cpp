#include "compiler/passes/cpu_weights.h"

#include "compiler/graph/compose.h"
#include "kernels/cpu/packing.h"

namespace ingot {
namespace {

constexpr int taps = 3;

// [elements, taps, taps]: the weight of each tap in each transformed element.
Tensor winograd_table(Builder& builder, int tile) {
  std::string bytes;
  const int side = tile + 2;
  for (int element = 0; element < side * side; ++element) {
    for (int tap = 0; tap < taps * taps; ++tap) {
      const double weight = cpu::winograd_weight(tile, element / side, tap / taps) *
                            cpu::winograd_weight(tile, element % side, tap % taps);
      bytes.append(reinterpret_cast<const char*>(&weight), sizeof weight);
    }
  }
  return builder.constant(Bytes(std::move(bytes)), DType::f64, {side * side, taps, taps}, "winograd");
}

}  // namespace

Tensor packed(Tensor x) {
  const Shape shape = joined(with(x.shape(), 1, ceil_div(x.size(1), cpu::panel_width)), {cpu::panel_width});
  return stored(x.builder().map(shape, [&](const Index& i) {
    const Expr column = i[1] * cpu::panel_width + i.back();
    const Expr element = cast(x.at(with(without(i, x.rank()), 1, column)), DType::f32);
    return when(column < x.size(1), element, real(0, DType::f32));
  }));
}

std::optional<NodeId> pairing_of(Tensor packed, Expr columns) {
  const Shape& shape = packed.shape();
  const int64_t depth = product({shape.begin() + 2, shape.end() - 1}).as_int().value_or(0);
  const int64_t width = columns.as_int().value_or(0);
  if (!shape[0].is(1) || !cpu::is_worth_pairing(depth, width)) return std::nullopt;
  const prim::Pairing pairing{packed.id(), depth, width};
  return packed.builder().append(pairing, {cpu::pairing_floats(depth, width)}, DType::f32).id();
}

Tensor winograd_transformed(Tensor packed, int tile) {
  const Tensor table = winograd_table(packed.builder(), tile);
  const Shape shape{table.size(0), packed.size(1), packed.size(4), cpu::panel_width};
  return stored(packed.builder().map(shape, [&](const Index& i) {
    Expr sum = real(0, DType::f64);  // Rounded once, because the transforms magnify every error.
    for (int y = 0; y < taps; ++y) {
      for (int x = 0; x < taps; ++x)
        sum = fma(table.at({i[0], y, x}), cast(packed.at({0, i[1], y, x, i[2], i[3]}), DType::f64), sum);
    }
    return cast(sum, DType::f32);
  }));
}

}  // namespace ingot
