#include "compiler/frontends/aten/quantisation/column_blocks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "compiler/graph/compose.h"
#include "compiler/support/machine.h"

namespace ingot::aten {
namespace {

// Empty unless it is a constant of `count` elements.
std::string_view data_of(Tensor x, int64_t count) {
  const Tensor base = base_of(x);
  const auto* constant = base.node().as<prim::Constant>();
  return constant != nullptr && base.numel().is(count) ? constant->data.view() : std::string_view();
}

double float_at(std::string_view data, DType type, int64_t position) {
  uint32_t bits = 0;
  std::memcpy(&bits, data.data() + position * byte_size(type), byte_size(type));
  if (type == DType::f16) return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  return std::bit_cast<float>(type == DType::bf16 ? bits << 16 : bits);
}

struct Evidence {
  // The share of groups that have both 0 and 15, the codes of their extremes. Mixing columns parts them.
  double full_groups = 0;
  // A group's mean code follows the code that stands for zero. Exchanging columns loses that.
  double agreement = 0;
  double squares = 0;  // Of its terms.
};

struct Weights {
  std::string_view codes, factors;
  DType factor_type;
  int64_t columns, depth, group;

  Evidence evidence_for(ColumnBlocks blocks) const {
    constexpr int64_t most_columns = 256;
    constexpr double middle = 7.5;
    const int64_t sampled = std::min(columns, most_columns), groups = depth / group;
    Evidence evidence;
    for (int64_t i = 0; i < sampled * groups; ++i) {
      const int64_t column = i / groups, factor = 2 * (i % groups * columns + column);
      unsigned seen = 0;
      double excess = 0;
      for (int64_t k = i % groups * group; k < (i % groups + 1) * group; ++k) {
        const auto [byte, half] =
            blocks.place(column, k, columns, depth, column < columns - columns % blocks.width);
        const int code = static_cast<uint8_t>(codes[byte]) >> 4 * half & 15;
        seen |= 1U << code;
        excess += code - middle;
      }
      const double zero =
          8 - float_at(factors, factor_type, factor + 1) / float_at(factors, factor_type, factor);
      // A group of equal weights has one code.
      if ((seen & 0x8001) == 0x8001 || std::has_single_bit(seen))
        evidence.full_groups += 1 / static_cast<double>(sampled * groups);
      const double term = zero >= 0 && zero <= 15 ? excess * (zero - middle) : 0;
      evidence.agreement += term;
      evidence.squares += term * term;
    }
    return evidence;
  }
};

}  // namespace

ColumnBlocks find_column_blocks(Tensor packed, Tensor factors, int64_t columns, int64_t depth,
                                int64_t group) {
  constexpr std::array<ColumnBlocks, 3> known{{{64, true}, {32, true}, {32, false}}};
  const ColumnBlocks own = known[host_vector_bytes() >= 64 ? 0 : host_vector_bytes() >= 32 ? 1 : 2];
  const Weights weights{data_of(packed, columns * depth / 2),
                        data_of(factors, 2 * columns * depth / group),
                        factors.dtype(),
                        columns,
                        depth,
                        group};
  if (weights.codes.empty() || weights.factors.empty() || compute_type(factors.dtype()) != DType::f32 ||
      is_float8(factors.dtype()))
    return own;

  constexpr double nearly_all = 0.99, deviations = 4;
  const Evidence own_evidence = weights.evidence_for(own);
  // Where this machine's order is possible, another must beat it by more than chance could.
  double best_agreement = -HUGE_VAL;
  if (own_evidence.full_groups >= nearly_all)
    best_agreement = own_evidence.agreement + deviations * std::sqrt(own_evidence.squares);
  ColumnBlocks best = own;
  for (const ColumnBlocks blocks : known) {
    const Evidence evidence = weights.evidence_for(blocks);
    if (evidence.full_groups < nearly_all || evidence.agreement <= best_agreement) continue;
    best = blocks;
    best_agreement = evidence.agreement;
  }
  return best;
}

}  // namespace ingot::aten
