// Dot products of the parts of 32-bit words, for tile.h. None saturates. Assembly lets one build hold the
// instructions that only some processors of its level have.
#pragma once

#include "kernels/cpu/library/product.h"
#include "kernels/cpu/library/tile.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// Unsigned bytes on the left, and signed ones on the right.
struct ByteDot : FloatDot {
  INGOT_INLINE static Floats add(Floats a, Floats b) {
    return bit_cast<f32>(bit_cast<u32>(a) + bit_cast<u32>(b));
  }
};

template <class Dot>
void multiply_in_registers(const BlockProduct& product) {
  multiply_strips(multiply_strip<Operands::packed, Dot>, product);
}

template <class Dot>
constexpr Arithmetic in_registers{multiply_in_registers<Dot>, tile_rows};

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
