// Attention for one query at a time, as in decoding. Lanes run over the features, and then over the keys.
#include "kernels/cpu/library/attention.h"
#include "kernels/cpu/library/thin.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

// Writes the scores of the visible keys, padded with -inf to whole vectors.
void score_keys(const Attention& problem, const Head& head, i64 query, const Visibility& visible, f32* room,
                f32* scores) {
  const Range keys = visible.keys;
  fill_floats(0, round_up(keys.size(), lanes), scores);
  add_vector_product(head.query.from(query, 0).data,
                     head.key.floats(keys, room).from(keys.begin, 0).transposed(), problem.query.sizes[3],
                     keys.size(), scores);
  for (i64 j = 0; j < keys.size(); j += lanes)
    store(scores + j, load(scores + j, Full{}) * problem.scale, Full{});
  if (const ScoreFormulas& formulas = problem.formulas; formulas.along_keys != nullptr) {
    formulas.along_keys(formulas.closure, head.batch, head.number,
                        {scores, 0, query, query + 1, keys.begin, keys.end, visible.is_masked});
  }
  const Strided bias = head.bias.from(query, keys.begin);
  const auto* allowed = reinterpret_cast<const bool*>(visible.all + keys.begin - visible.first_key);
  for_each_vector(keys.size(), [&](i64 j, auto span) {
    Floats score = load(scores + j, Full{});
    if (head.bias.data != nullptr) {
      score += bias.column_stride == 1 ? load(bias.data + j, span)
                                       : load_strided(bias.from(0, j).data, bias.column_stride, live(span));
    }
    const Mask counts = head.allowed != nullptr ? load(allowed + j, span) : live(span);
    store(scores + j, select(counts, score, Floats(minus_infinity)), Full{});
  });
}

// No later key is visible. A cache is mostly empty, and its step should cost only what it holds.
i64 end_of_keys(const Attention& problem, const Head& head, i64 query) {
  i64 end = problem.key.sizes[2];
  if (head.allowed == nullptr || problem.allowed.strides[3] != 1) return end;
  using Line [[gnu::aligned(1)]] = Lanes<u64, 16>;
  constexpr i64 step = sizeof(Line);
  const u8* row = head.allowed + query * problem.allowed.strides[2];
  while (end >= step && __builtin_reduce_or(*reinterpret_cast<const Line*>(row + end - step)) == 0)
    end -= step;
  return end;
}

// `sums` is followed by room for a block of keys or values.
void attend(const Attention& problem, const Head& head, i64 query, f32* sums) {
  const i64 key_count = end_of_keys(problem, head, query), features = problem.value.sizes[3];
  f32* const room = sums + whole_lines(features);
  const auto scale_sums = [&](Floats factor, f32* to) {
    for_each_vector(features, [&](i64 i, auto span) { store(to + i, load(sums + i, span) * factor, span); });
  };
  Floats peak = minus_infinity, totals = 0;
  fill_floats(0, features, sums);
  for (i64 first = 0; first < key_count; first += Visibility::most_keys) {
    const Visibility visible(problem, head, {query, query + 1},
                             clipped(first, Visibility::most_keys, key_count));
    const i64 count = visible.keys.size();
    if (count == 0) continue;
    alignas(Floats) f32 scores[Visibility::most_keys];
    score_keys(problem, head, query, visible, room, scores);
    const Floats old_peak = peak;
    for (i64 j = 0; j < count; j += lanes) peak = at_least(peak, load(scores + j, Full{}));
    peak = fold<Max>(peak);
    const Floats shift = softmax_shift(peak);
    const Floats fading = softmax_weight(old_peak - shift);
    totals *= fading;
    scale_sums(fading, sums);
    for (i64 j = 0; j < count; j += lanes) {
      const Floats weights = softmax_weight(load(scores + j, Full{}) - shift);
      store(scores + j, weights, Full{});
      totals += weights;
    }
    add_vector_product(scores, head.value.floats(visible.keys, room).from(visible.keys.begin, 0), count,
                       features, sums);
  }
  const f32 total = fold<Sum>(totals);
  scale_sums(softmax_normaliser(Floats(total)), head.result + query * problem.result.strides[2]);
  finish_queries_without_keys(problem, head, {query, query + 1}, &total, room);
}

}  // namespace

bool attend_singly(rt::Call* call, const Attention& problem) {
  constexpr i64 cost_of_read = 8;
  const i64 queries = problem.query.sizes[2], features = problem.value.sizes[3];
  const i64 count = problem.query.sizes[0] * problem.query.sizes[1] * queries;
  const i64 reads = problem.key.sizes[2] * (problem.query.sizes[3] + features);
  const i64 threads = useful_threads(call, static_cast<f64>(count) * static_cast<f64>(reads * cost_of_read));
  const i64 room = Visibility::most_keys * greater(problem.key.sizes[3], features);
  return run_tasks(call, {count, threads, whole_lines(features) + room}, [&](i64 task, f32* buffer) {
    attend(problem, Head(problem, task / queries), task % queries, buffer);
  });
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
