// Scaled dot-product attention: heads, masks, and the choice of kernel.
#include "kernels/cpu/library/attention.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

Head::Head(const Attention& problem, i64 index) : bias{}, allowed(nullptr) {
  const i64 heads = problem.query.sizes[1];
  const i64 batch = index / heads, head = index % heads;
  query = matrix_at(problem.query, batch, head);
  key = matrix_at(problem.key, batch, head / (heads / problem.key.sizes[1]));
  value = matrix_at(problem.value, batch, head / (heads / problem.value.sizes[1]));
  query.column_stride = key.column_stride = value.column_stride = 1;  // A lone feature may have any stride.
  result = problem.result.data + batch * problem.result.strides[0] + head * problem.result.strides[1];
  if (problem.bias.data != nullptr) bias = matrix_at(problem.bias, batch, head);
  if (problem.allowed.data != nullptr) {
    allowed =
        raw(problem.allowed.data) + batch * problem.allowed.strides[0] + head * problem.allowed.strides[1];
  }
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the tables matter only with a mask.
Visibility::Visibility(const Attention& problem, const Head& head, Range queries, Range block)
    : keys(block), first_key(block.begin) {
  if (problem.is_causal) keys.end = greater(keys.begin, lesser(keys.end, queries.end));
  if (head.allowed == nullptr) return;
  const i64 query_stride = problem.allowed.strides[2], key_stride = problem.allowed.strides[3];
  const i64 count = keys.size();
  __builtin_memset(some, 0, sizeof some);
  __builtin_memset(all, 1, sizeof all);
  using Bytes [[gnu::aligned(1)]] = Lanes<u8, 16>;
  constexpr i64 step = sizeof(Bytes);
  for (i64 i = 0; i < (query_stride == 0 ? 1 : queries.size()); ++i) {
    const u8* row = head.allowed + (queries.begin + i) * query_stride + first_key * key_stride;
    i64 j = 0;
#pragma nounroll
    for (; key_stride == 1 && j + step <= count; j += step) {
      const Bytes seen = *reinterpret_cast<const Bytes*>(row + j);
      *reinterpret_cast<Bytes*>(some + j) |= seen;
      *reinterpret_cast<Bytes*>(all + j) &= seen;
    }
#pragma clang loop vectorize(disable) unroll(disable)
    for (; j < count; ++j) {
      some[j] |= row[j * key_stride];
      all[j] &= row[j * key_stride];
    }
  }
  while (keys.size() > 0 && some[keys.end - 1 - first_key] == 0) --keys.end;
  while (keys.size() > 0 && some[keys.begin - first_key] == 0) ++keys.begin;
}

bool attention(rt::Call* call, const Attention& problem) {
  for (const i64 size : problem.result.sizes) {
    if (size == 0) return true;
  }
  const bool fills_lanes = problem.query.sizes[2] > lanes / 4;
  return fills_lanes ? attend_in_tiles(call, problem) : attend_singly(call, problem);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
