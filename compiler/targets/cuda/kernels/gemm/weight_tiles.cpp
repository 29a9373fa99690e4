#include "compiler/targets/cuda/kernels/gemm/weight_tiles.h"

#include "compiler/graph/compose.h"
#include "compiler/passes/quantised/affine_form.h"
#include "compiler/passes/quantised/values.h"

namespace ingot::codegen::cuda {
namespace {

constexpr int tile_columns = WeightFormat::tile_columns, tile_depth = WeightFormat::tile_depth;
constexpr int lane_steps = 16;

WeightFormat::Codes codes_of(const Coding& coding) {
  if (coding.table) return WeightFormat::table4;
  if (coding.code.dtype() == DType::u8) return coding.bits == 4 ? WeightFormat::int4 : WeightFormat::int8;
  return coding.code.dtype() == DType::f8e4m3 ? WeightFormat::e4m3 : WeightFormat::e5m2;
}

// Where step `k` of a word lies in it.
Expr shift_of(Expr k, int bits) { return cast(k / 2 * bits + k % 2 * 16, DType::u32); }

}  // namespace

std::variant<Declined, WeightFormat> format_for(const Graph& graph, const Coding& coding, DType type) {
  if (coding.bits > 8) return Declined{"its weights are not quantised"};
  WeightFormat format{codes_of(coding), coding.groups() == 1 ? 0 : static_cast<int>(coding.group), 0,
                      !coding.scale.is_null() || !coding.column_scale.is_null(),
                      coding.offset.is_null() ? WeightFormat::none : WeightFormat::offsets};
  for (const Expr factor : {coding.scale, coding.column_scale, coding.offset}) {
    if (type == DType::f16 && !factor.is_null() && narrowest(factor).dtype() != type)
      return Declined{"its scales might not fit float16"};
  }
  if (coding.zero.is_null()) return format;
  const Interval zeros = range_by_value(graph, coding.zero);
  // Beyond these, the kernel's sums of 16-bit floats would not be exact.
  const Interval exact = coding.bits == 4 ? Interval{-128, 128} : Interval{0, 255};
  if (is_float(coding.zero.dtype()) || zeros.low < exact.low || zeros.high > exact.high)
    return Declined{"its zero points may be fractions, or far from its codes"};
  if (coding.zero.is_constant()) {
    format.zero = static_cast<int>(zeros.low);
    return format;
  }
  if (format.second != WeightFormat::none) return Declined{"it has both zero points and offsets"};
  format.second = WeightFormat::zeros;
  return format;
}

WeightTiles::WeightTiles(Builder& builder, Coding coding, WeightFormat format, DType type)
    : builder_(builder),
      coding_(std::move(coding)),
      format_(format),
      type_(type),
      depth_(ceil_div(Expr(coding_.depth), tile_depth) * tile_depth),
      column_tiles_(ceil_div(Expr(coding_.columns), tile_columns)),
      codes_(packed_codes()),
      factors_(format.factors() == 0 ? codes_ : packed_factors()),
      table_(coding_.table ? packed_table() : codes_) {}

Tensor WeightTiles::packed_codes() const {
  const int bits = format_.bits(), fields = 32 / bits, column_words = lane_steps / fields;
  // The axes after the tile's are the vector, the lane as c and t, and the word.
  return stored(builder_.map({column_tiles_, depth_ / tile_depth, bits / 4, 8, 4, 4}, [&](const Index& i) {
    const Expr own = i[2] * 4 + i[5];
    const Expr column = i[0] * tile_columns + own / column_words * 8 + i[3];
    const Expr first = i[1] * tile_depth + i[4] * lane_steps + own % column_words * fields;
    Expr word = integer(0, DType::u32);
    for (int field = 0; field < fields; ++field) {
      const Expr code = bit_cast(coding_.at(coding_.code, first + field, column), DType::u8);
      const Expr within = select(first + field < coding_.depth, code, integer(0, DType::u8));
      word = word | apply(Op::shift_left, {cast(within, DType::u32), shift_of(field, bits)});
    }
    return word;
  }));
}

Tensor WeightTiles::packed_factors() const {
  const Expr groups = format_.group == 0 ? Expr(1) : ceil_div(depth_, format_.group);
  return stored(builder_.map({column_tiles_, groups, 8, format_.factors(), 2}, [&](const Index& i) {
    const auto factor = [&](Expr part) {
      if (part.is_null()) return real(1, DType::f32);
      return cast(coding_.at(part, i[1] * format_.group, i[0] * tile_columns + i[4] * 8 + i[2]), DType::f32);
    };
    const Expr second =
        format_.second == WeightFormat::zeros ? -factor(coding_.zero) : factor(coding_.offset);
    return cast(select(i[3] == 0, factor(coding_.scale) * factor(coding_.column_scale), second), type_);
  }));
}

Tensor WeightTiles::packed_table() const {
  const Tensor table = coding_.table.value_or(codes_);
  return stored(builder_.map(
      {1, 16}, [&](const Index& i) { return cast(table.at({min(i[1], table.size(0) - 1)}), type_); }));
}

Expr WeightTiles::at(Expr k, Expr column) const {
  const int bits = format_.bits(), fields = 32 / bits;
  const Expr tile = column / tile_columns, half = column / 8 % 2;
  const Expr own = half * (lane_steps / fields) + k % lane_steps / fields;
  const Expr word = codes_.at({tile, k / tile_depth, own / 4, column % 8, k / lane_steps % 4, own % 4});
  Expr code =
      cast(apply(Op::shift_right, {word, shift_of(k % fields, bits)}) & ((1 << bits) - 1), DType::i32);
  if (coding_.table) code = table_.at({0, cast(code, DType::index)});
  if (is_float(coding_.code.dtype())) code = bit_cast(cast(code, DType::u8), coding_.code.dtype());
  const auto factor = [&](bool is_present, int which) {
    return is_present ? factors_.at(
                            {tile, format_.group == 0 ? Expr(0) : k / format_.group, column % 8, which, half})
                      : Expr();
  };
  const Expr zero = format_.second == WeightFormat::zeros ? -factor(true, 1) : real(format_.zero, DType::f32);
  return cast(decoded(code, zero, factor(format_.factors() > 0, 0),
                      factor(format_.second == WeightFormat::offsets, 1)),
              type_);
}

}  // namespace ingot::codegen::cuda
