// Products in float64, by the same tiles and blocks: each number is two words, and a panel has 8 columns.
#include "kernels/cpu/library/product.h"
#include "kernels/cpu/library/tile.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

struct DoubleDot : FloatDot {
  static constexpr int left_words = 2;
  using Sum = Lanes<f64, lanes / 2>;

  INGOT_INLINE static Floats left(const f32* words, int /*pass*/) {
    return same_bits<Floats>(Sum(read(reinterpret_cast<const f64*>(words))));
  }
  INGOT_INLINE static Sum add_products(Floats a, Floats b, Sum sums) {
    return __builtin_elementwise_fma(same_bits<Sum>(a), same_bits<Sum>(b), sums);
  }
  INGOT_INLINE static Floats add(Floats a, Floats b) {
    return same_bits<Floats>(same_bits<Sum>(a) + same_bits<Sum>(b));
  }
};

constexpr Arithmetic doubles{[](const BlockProduct& product) {
                               multiply_strips(multiply_strip<Operands::packed, DoubleDot>, product, 2);
                             },
                             tile_rows};

Operand matrix_of(const View<const f32>& view, i64 index) {
  return {view.data + 2 * (index / view.sizes[1] * view.strides[0] + index % view.sizes[1] * view.strides[1]),
          2 * view.strides[2]};
}

void count_numbers(const void* closure, const f32* block, i64 stride, i64 row_begin, i64 row_end,
                   i64 word_begin, i64 word_end) {
  const auto& epilogue = *static_cast<const Epilogue*>(closure);
  epilogue.apply(epilogue.closure, block, stride / 2, row_begin, row_end, word_begin / 2, word_end / 2);
}

}  // namespace

bool double_matmul(rt::Call* call, const DoubleGemm& problem) {
  const auto& [left, right, is_packed, columns, result] = problem;
  Products products{left.sizes[0] * left.sizes[1], left.sizes[2], left.sizes[3], 2 * columns};
  products.arithmetic = &doubles;
  const auto left_part = [&](i64 index, Range rows, Range depth, f32*) {
    const auto [data, stride] = matrix_of(left, index);
    return Operand{data + rows.begin * stride + 2 * depth.begin, stride};
  };
  const auto right_part = [&](i64 index, Range depth, Range words, f32* buffer) {
    if (is_packed) return packed_part(right.data, products.depth, depth, words);
    const auto [data, stride] = matrix_of(right, index);
    return pack_panels(Strided{data, stride, 1}.from(depth.begin, words.begin), depth.size(), words.size(),
                       buffer);
  };
  return multiply(call, products, {left_part, right_part, false, !is_packed},
                  {result.data, {count_numbers, &result.epilogue, {}}});
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
