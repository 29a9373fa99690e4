// Chooses among the instructions that multiply bytes and bfloat16.
#include "kernels/cpu/library/narrow/decoders.h"
#include "kernels/cpu/library/narrow/product.h"
#include "kernels/cpu/library/narrow/x86/dots.h"
#ifdef __AVX512F__
#include "kernels/cpu/library/narrow/x86/amx.h"
#endif

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

#ifdef __AVX512F__

const Arithmetic* arithmetic_for(const rt::Call* call, Words words, i64 rows) {
  static constexpr Arithmetic amx_pairs{multiply_on_amx<PairDot>, 2 * amx_side},
      amx_bytes{multiply_on_amx<VnniDot>, 2 * amx_side};
  const bool has_pairs = words == Words::bf16_pairs;
  if (rows > most_streamed_rows && rt::may_use_amx(call)) return has_pairs ? &amx_pairs : &amx_bytes;
  if (has_pairs) return includes(call->features, feature::avx512_bf16) ? &in_registers<PairDot> : nullptr;
  return includes(call->features, feature::avx512_vnni) ? &in_registers<VnniDot> : &in_registers<WideningDot>;
}

void round_to_pairs(const f32* floats, i64 steps, f32* pairs) {
  for (i64 step = 0; step < steps; step += 2, pairs += panel_width) {
    Lanes<u16, 2 * lanes> halves;
    asm("vcvtne2ps2bf16 %1, %2, %0"
        : "=v"(halves)
        : "v"(load_panel<f32>(floats, step)), "v"(load_panel<f32>(floats, step + 1)));
#define INGOT_PAIR(lane) (lane), lanes + (lane)
    store_all(pairs, same_bits<Floats>(__builtin_shufflevector(halves, halves, INGOT_LANES(INGOT_PAIR))));
#undef INGOT_PAIR
  }
}

#else

const Arithmetic* arithmetic_for(const rt::Call* call, Words words, i64 /*rows*/) {
  if (words == Words::bf16_pairs) return nullptr;
  return includes(call->features, feature::avx_vnni) ? &in_registers<VnniDot> : &in_registers<WideningDot>;
}

void round_to_pairs(const f32* /*floats*/, i64 /*steps*/, f32* /*pairs*/) { __builtin_trap(); }

#endif

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
