// Scaled dot-product attention: heads, masks, and the choice of kernel.
#include "kernels/cpu/library/attention.h"

#include "kernels/attention_blocks.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

namespace {

template <class T>
void widen_rows(const char* data, i64 stride, Range rows, i64 features, f32* to) {
  for (i64 row = rows.begin; row < rows.end; ++row, to += features) {
    const T* from = reinterpret_cast<const T*>(data) + row * stride;
    for_each_vector(features, [&](i64 i, auto span) { store(to + i, load(from + i, span), span); });
  }
}

void average_values(const Head& head, i64 keys, i64 features, f32* room, f32* result) {
  fill_floats(0, features, result);
  for (i64 key = 0; key < keys; ++key) {
    const f32* row = head.value.floats({key, key + 1}, room).from(key, 0).data;
    for_each_vector(features, [&](i64 i, auto span) {
      store(result + i, load(result + i, span) + load(row + i, span), span);
    });
  }
  for_each_vector(features, [&](i64 i, auto span) {
    store(result + i, load(result + i, span) / static_cast<f32>(keys), span);
  });
}

i64 key_head(const Attention& problem, i64 head) {
  return head / (problem.query.sizes[1] / problem.key.sizes[1]);
}

}  // namespace

StoredRows::StoredRows(const View<const f32>& view, DType type, const i64* offsets, i64 batch, i64 head)
    : element_bytes_(bit_width(type) / 8),
      data_(reinterpret_cast<const char*>(view.data) +
            (batch * view.strides[0] + head * view.strides[1] + (offsets == nullptr ? 0 : offsets[batch])) *
                element_bytes_),
      stride_(view.strides[2]),
      features_(view.sizes[3]),
      type_(type) {}

Strided StoredRows::floats(Range rows, f32* room, bool is_dense) const {
  if (type_ == DType::f32 && (!is_dense || stride_ == features_))
    return {reinterpret_cast<const f32*>(data_), stride_, 1};
  const auto widen =
      type_ == DType::f32 ? widen_rows<f32> : (type_ == DType::f16 ? widen_rows<f16> : widen_rows<bf16>);
  widen(data_, stride_, rows, features_, room);
  return {room - rows.begin * features_, features_, 1};
}

void StoredRows::look_ahead(Lookahead& lookahead, Range rows) const {
  const i64 each = type_ == DType::f32 ? 1 : 2;  // In a float's bytes.
  lookahead.add(reinterpret_cast<const f32*>(data_) + rows.begin * stride_ / each, stride_ / each,
                rows.size(), features_ / each);
}

Head::Head(const Attention& problem, i64 index)
    : batch(index / problem.query.sizes[1]),
      number(index % problem.query.sizes[1]),
      query(matrix_at(problem.query, batch, number)),
      key(problem.key, problem.key_type, problem.key_offsets, batch, key_head(problem, number)),
      value(problem.value, problem.key_type, problem.value_offsets, batch, key_head(problem, number)),
      bias{},
      allowed(nullptr) {
  const i64 head = number;
  query.column_stride = 1;  // A lone feature may have any stride.
  result = problem.result.data + batch * problem.result.strides[0] + head * problem.result.strides[1];
  if (problem.bias.data != nullptr) bias = matrix_at(problem.bias, batch, head);
  if (problem.allowed.data != nullptr) {
    allowed =
        raw(problem.allowed.data) + batch * problem.allowed.strides[0] + head * problem.allowed.strides[1];
  }
}

Head Head::later(const Attention& problem, i64 count) const {
  Head head = *this;
  head.number += count;
  head.query.data += count * problem.query.strides[1];
  head.result += count * problem.result.strides[1];
  if (bias.data != nullptr) head.bias.data += count * problem.bias.strides[1];
  if (allowed != nullptr) head.allowed += count * problem.allowed.strides[1];
  return head;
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

void finish_queries_without_keys(const Attention& problem, const Head& head, Range queries, const f32* totals,
                                 f32* room) {
  const i64 keys = problem.value.sizes[2], features = problem.value.sizes[3];
  if (problem.without_keys == WithoutKeys::zeros || keys == 0) return;
  const f32* first = nullptr;
  for (i64 query = queries.begin; query < queries.end; ++query) {
    if (totals[query - queries.begin] != 0) continue;
    f32* result = head.result + query * problem.result.strides[2];
    if (first != nullptr) {
      copy_floats(first, features, result);
    } else if (problem.without_keys == WithoutKeys::nan) {
      fill_floats(__builtin_nanf(""), features, result);
    } else {
      average_values(head, keys, features, room, result);
    }
    first = result;
  }
}

bool attention(rt::Call* call, const Attention& problem) {
  for (const i64 size : problem.result.sizes) {
    if (size == 0) return true;
  }
  // A lone query fills the lanes with its features, if it has enough.
  const bool fills_lanes = problem.query.sizes[2] > (problem.query.sizes[3] <= lanes ? 2 : lanes / 4);
  return fills_lanes ? attend_in_tiles(call, problem) : attend_singly(call, problem);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
