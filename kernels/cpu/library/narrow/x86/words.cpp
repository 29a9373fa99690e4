// Chooses among the instructions that multiply bytes and bfloat16.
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
  if (rows > most_widened_rows && rt::may_use_amx(call)) return has_pairs ? &amx_pairs : &amx_bytes;
  if (has_pairs) return includes(call->features, feature::avx512_bf16) ? &in_registers<PairDot> : nullptr;
  return includes(call->features, feature::avx512_vnni) ? &in_registers<VnniDot> : &in_registers<WideningDot>;
}

#else

const Arithmetic* arithmetic_for(const rt::Call* call, Words words, i64 /*rows*/) {
  if (words == Words::bf16_pairs) return nullptr;
  return includes(call->features, feature::avx_vnni) ? &in_registers<VnniDot> : &in_registers<WideningDot>;
}

#endif

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
