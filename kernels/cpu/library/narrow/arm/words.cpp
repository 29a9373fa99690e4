// Chooses among Arm's instructions that multiply bytes and bfloat16.
#include "kernels/cpu/library/narrow/decoders.h"
#include "kernels/cpu/library/narrow/dots.h"
#include "kernels/cpu/library/narrow/product.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

using Quad = Lanes<f32, 4>;

// For instructions that take a word from the first lane, which needs no broadcast.
INGOT_INLINE Floats in_first_lane(const f32* words) {
  const Lanes<f32, 1> word = *words;
  return __builtin_shufflevector(word, word, 0, -1, -1, -1, -1, -1, -1, -1);
}

template <class Instruction, class Base>
struct ByLane : Base {
  INGOT_INLINE static Floats left(const f32* words, int /*pass*/) { return in_first_lane(words); }
  INGOT_INLINE static Floats add_products(Floats a, Floats b, Floats sums) {
    return __builtin_shufflevector(Instruction::add(a.lo, b.lo, sums.lo),
                                   Instruction::add(a.lo, b.hi, sums.hi), INGOT_LANES());
  }
};

struct MixedSigns {
  INGOT_INLINE static Quad add(Quad a, Quad b, Quad sums) {
    asm(".arch_extension i8mm\nsudot %0.4s, %2.16b, %1.4b[0]" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
  }
};

struct Unsigned {
  INGOT_INLINE static Quad add(Quad a, Quad b, Quad sums) {
    asm(".arch_extension dotprod\nudot %0.4s, %2.16b, %1.4b[0]" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
  }
};

struct Pairs {
  INGOT_INLINE static Quad add(Quad a, Quad b, Quad sums) {
    asm(".arch_extension bf16\nbfdot %0.4s, %2.8h, %1.2h[0]" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
  }
};

// Without i8mm both sides have one sign, so the right is raised by 128.
struct RaisedDot : ByLane<Unsigned, ByteDot> {
  INGOT_INLINE static Floats right(Floats words, int /*pass*/) {
    return bit_cast<f32>(bit_cast<u32>(words) ^ 0x80808080U);
  }
};

void multiply_raised_strip(const Strip& strip) {
  multiply_strip<Operands::packed, RaisedDot>(strip);
  for (i64 row = 0; row < strip.rows; ++row) {
    const auto* bytes = reinterpret_cast<const u8*>(strip.left + row * strip.left_stride);
    u32 sum = 0;
    for (i64 i = 0; i < 4 * strip.depth; ++i) sum += bytes[i];
    auto* out = reinterpret_cast<u32*>(strip.out + row * strip.out_stride);
    for_each_vector(strip.columns,
                    [&](i64 i, auto span) { store(out + i, load(out + i, span) - 128 * sum, span); });
  }
}

void multiply_raised(const BlockProduct& product) { multiply_strips(multiply_raised_strip, product); }

// Each byte of the words in turn, widened.
struct WideningDot : ByteDot {
  static constexpr int passes = 4;

  INGOT_INLINE static Floats left(const f32* words, int pass) {
    return bit_cast<f32>(splat<i32>(reinterpret_cast<const u8*>(words)[pass]));
  }
  INGOT_INLINE static Floats right(Floats words, int pass) {
    return bit_cast<f32>(bit_cast<i32>(bit_cast<u32>(words) << (24 - 8 * pass)) >> 24);
  }
  INGOT_INLINE static Floats add_products(Floats a, Floats b, Floats sums) {
    return bit_cast<f32>(bit_cast<u32>(a) * bit_cast<u32>(b) + bit_cast<u32>(sums));
  }
};

}  // namespace

const Arithmetic* arithmetic_for(const rt::Call* call, Words words, i64 /*rows*/) {
  static constexpr Arithmetic raised{multiply_raised, tile_rows};
  if (words == Words::bf16_pairs)
    return includes(call->features, feature::arm_bf16) ? &in_registers<ByLane<Pairs, FloatDot>> : nullptr;
  if (includes(call->features, feature::i8mm)) return &in_registers<ByLane<MixedSigns, ByteDot>>;
  return includes(call->features, feature::dot_product) ? &raised : &in_registers<WideningDot>;
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
