// Scaled dot-product attention: heads, masks, and the choice of kernel.
#include "kernels/cpu/library/attention.h"

#include "kernels/attention_blocks.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

Head::Head(const Attention& problem, i64 index)
    : batch(index / problem.query.sizes[1]),
      number(index % problem.query.sizes[1]),
      bias{},
      allowed(nullptr) {
  const i64 heads = problem.query.sizes[1];
  const i64 head = number;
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
  if (problem.formulas.coverage != nullptr && keys.size() > 0)
    apply_coverage(problem.formulas, head, queries);
  if (head.allowed != nullptr) apply_mask(problem, head, queries);
}

void Visibility::apply_coverage(const ScoreFormulas& formulas, const Head& head, Range queries) {
  Range shown{keys.end, keys.end};
  i64 first_masked = keys.end;  // From the first that is shown on.
  for (i64 column = keys.begin / mask_block; column * mask_block < keys.end; ++column) {
    Coverage all_rows{.may_show = false, .shows_all = true};
    for (i64 row = queries.begin / mask_block; row * mask_block < queries.end; ++row) {
      const Coverage one = formulas.coverage(formulas.closure, head.batch, head.number, row, column);
      all_rows = {all_rows.may_show || one.may_show, all_rows.shows_all && one.shows_all};
    }
    const i64 begin = greater(column * mask_block, keys.begin);
    if (all_rows.may_show) shown = {lesser(shown.begin, begin), lesser((column + 1) * mask_block, keys.end)};
    if (!all_rows.shows_all && begin >= shown.begin) first_masked = lesser(first_masked, begin);
  }
  keys = shown;
  is_masked = first_masked < shown.end;
}

void Visibility::apply_mask(const Attention& problem, const Head& head, Range queries) {
  const i64 query_stride = problem.allowed.strides[2], key_stride = problem.allowed.strides[3];
  const i64 count = keys.end - first_key;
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

void finish_queries_without_keys(const Attention& problem, const Head& head, Range queries,
                                 const f32* totals) {
  const i64 keys = problem.value.sizes[2], features = problem.value.sizes[3];
  if (problem.without_keys == WithoutKeys::zeros || keys == 0) return;
  const f32* first = nullptr;
  for (i64 query = queries.begin; query < queries.end; ++query) {
    if (totals[query - queries.begin] != 0) continue;
    f32* result = head.result + query * problem.result.strides[2];
    for_each_vector(features, [&](i64 i, auto span) {
      Floats mean = first != nullptr ? load(first + i, span) : Floats(__builtin_nanf(""));
      if (first == nullptr && problem.without_keys == WithoutKeys::mean) {
        Floats sum = 0;
        for (i64 key = 0; key < keys; ++key) sum += load(head.value.from(key, i).data, span);
        mean = sum / static_cast<f32>(keys);
      }
      store(result + i, mean, span);
    });
    first = result;
  }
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
