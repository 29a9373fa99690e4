#include "compiler/ops/shapes/bit_casts.h"

#include "compiler/graph/compose.h"
#include "compiler/ops/checks.h"

namespace ingot {
namespace {

DType unsigned_type(int bytes) {
  return bytes == 1 ? DType::u8 : bytes == 2 ? DType::u16 : bytes == 4 ? DType::u32 : DType::u64;
}

Expr to_bits(Expr value) {
  const DType type = unsigned_type(byte_size(value.dtype()));
  return value.dtype() == DType::boolean ? cast(value, type) : bit_cast(value, type);
}

Expr from_bits(Expr bits, DType type) {
  const Expr exact = cast(bits, unsigned_type(byte_size(type)));
  return type == DType::boolean ? cast(exact, type) : bit_cast(exact, type);
}

}  // namespace

Expr bit_field(Expr word, Expr position, int bits) {
  return apply(Op::shift_right, {word, cast(position * bits, word.dtype())}) & ((1 << bits) - 1);
}

Tensor reinterpreted(Tensor x, DType type) {
  if (x.dtype() == type) return x;
  const int from = byte_size(x.dtype());
  const int to = byte_size(type);
  if (from == to) return elementwise(x, [&](Expr value) { return from_bits(to_bits(value), type); });
  expect(x.rank() > 0, "a tensor of rank 0 cannot be viewed as a type of another size");
  Builder& builder = x.builder();
  const int last = x.rank() - 1;
  builder.require(x.size(last) * from % to == 0,
                  {"a last size of {} does not hold a whole number of the new type", {x.size(last)}});
  return builder.map(with(x.shape(), last, x.size(last) * from / to), [&](const Index& i) {
    if (from > to) {
      const Expr whole = to_bits(x.at(with(i, last, i[last] / (from / to))));
      return from_bits(apply(Op::shift_right, {whole, cast(i[last] % (from / to) * 8 * to, whole.dtype())}),
                       type);
    }
    Expr bits = integer(0, unsigned_type(to));
    for (int part = 0; part < to / from; ++part) {
      const Expr piece = cast(to_bits(x.at(with(i, last, i[last] * (to / from) + part))), bits.dtype());
      bits = bits | apply(Op::shift_left, {piece, literal(8 * from * part, bits.dtype())});
    }
    return from_bits(bits, type);
  });
}

}  // namespace ingot
