// Attention for one query at a time, as in decoding. Lanes run over the features, and then over the keys.
// Heads that share their keys read them together, with the same sums as each has alone.
#include "kernels/cpu/library/attention.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr int most_heads = 4;

// One head's progress through the keys.
struct Reader {
  Floats peak = minus_infinity, totals = 0;
  alignas(Floats) f32 scores[Visibility::most_keys];  // Of a block. They become its weights.
  const f32* query;
  f32* sums;
};

// Lane i of the result is the sum of the lanes of x[i].
template <int count = lanes>
INGOT_INLINE Floats sum_each(Floats* x) {
  if constexpr (count == 1) {
    return x[0];
  } else {
    constexpr int half = count / 2;
#define INGOT_LOW(lane) ((lane) & half ? (lane) - half + lanes : (lane))
#define INGOT_HIGH(lane) (INGOT_LOW(lane) + half)
#pragma unroll
    for (int i = 0; i < half; ++i)
      x[i] = __builtin_shufflevector(x[i], x[i + half], INGOT_LANES(INGOT_LOW)) +
             __builtin_shufflevector(x[i], x[i + half], INGOT_LANES(INGOT_HIGH));
#undef INGOT_LOW
#undef INGOT_HIGH
    return sum_each<half>(x);
  }
}

// A cache is read once for each step, from main memory, in runs too short for the processor to foresee.
INGOT_INLINE void prefetch_row(const StoredRows& rows, i64 row) {
  constexpr i64 line_bytes = 64;
  for (i64 offset = 0; offset < rows.row_bytes(); offset += line_bytes)
    __builtin_prefetch(rows.address(row) + offset, 0, 2);
}

template <class T, int heads>
void multiply_keys(const Head& head, Range keys, Reader* readers) {
  constexpr int at_once = lanes / (heads == 3 ? 4 : heads), keys_ahead = 16;
  for (i64 first = keys.begin; first < keys.end; first += at_once) {
    const T* rows[at_once];
#pragma unroll
    for (int j = 0; j < at_once; ++j)
      rows[j] = reinterpret_cast<const T*>(head.key.address(lesser(first + j, keys.end - 1)));
#pragma nounroll
    for (i64 key = first; key < first + at_once; ++key) {
      if (key + keys_ahead < keys.end) prefetch_row(head.key, key + keys_ahead);
      prefetch_row(head.value, key);
    }
    Floats sums[lanes] = {};
    for_each_vector(head.key.features(), [&](i64 k, auto span) {
#pragma unroll
      for (int j = 0; j < at_once; ++j) {
        const Floats key = load(rows[j] + k, span);
#pragma unroll
        for (int h = 0; h < heads; ++h)
          sums[h * at_once + j] = fma(load(readers[h].query + k, span), key, sums[h * at_once + j]);
      }
    });
    const Floats totals = sum_each(sums);
#pragma unroll
    for (i64 h = 0; h < heads; ++h)
      __builtin_memcpy(readers[h].scores + first - keys.begin,
                       reinterpret_cast<const f32*>(&totals) + h * at_once, at_once * sizeof(f32));
  }
}

template <class T, int heads, int vectors, class Span>
INGOT_INLINE void add_features(const Head& head, Range keys, i64 first, Span span, Reader* readers) {
  Floats sums[heads][vectors] = {};
  for (i64 j = 0; j < keys.size(); ++j) {
    const T* row = reinterpret_cast<const T*>(head.value.address(keys.begin + j)) + first;
#pragma unroll
    for (i64 v = 0; v < vectors; ++v) {
      const Floats value = load(row + v * lanes, span);
#pragma unroll
      for (int h = 0; h < heads; ++h) sums[h][v] = fma(Floats(readers[h].scores[j]), value, sums[h][v]);
    }
  }
#pragma unroll
  for (i64 i = 0; i < i64{heads} * vectors; ++i) {
    f32* const to = readers[i / vectors].sums + first + i % vectors * lanes;
    store(to, load(to, span) + sums[i / vectors][i % vectors], span);
  }
}

template <class T, int heads>
void add_values(const Head& head, Range keys, Reader* readers) {
  constexpr i64 vectors = lanes == 16 || heads <= 2 ? 4 : 2;
  const i64 features = head.value.features(), whole = features / (vectors * lanes) * (vectors * lanes);
  for (i64 first = 0; first < whole; first += vectors * lanes)
    add_features<T, heads, vectors>(head, keys, first, Full{}, readers);
  for_each_vector(features - whole,
                  [&](i64 i, auto span) { add_features<T, heads, 1>(head, keys, whole + i, span, readers); });
}

struct Loops {
  using Loop = void (*)(const Head& head, Range keys, Reader* readers);
  Loop multiply_keys, add_values;
};

template <class T>
constexpr Loops loops_by_heads[most_heads] = {{multiply_keys<T, 1>, add_values<T, 1>},
                                              {multiply_keys<T, 2>, add_values<T, 2>},
                                              {multiply_keys<T, 3>, add_values<T, 3>},
                                              {multiply_keys<T, 4>, add_values<T, 4>}};

Loops loops_for(DType type, i64 heads) {
  return (type == DType::f32   ? loops_by_heads<f32>
          : type == DType::f16 ? loops_by_heads<f16>
                               : loops_by_heads<bf16>)[heads - 1];
}

// Turns products into scores, padded with -inf to whole vectors.
void finish_scores(const Attention& problem, const Head& head, i64 query, const Visibility& visible,
                   f32* scores) {
  const Range keys = visible.keys;
  for_each_vector(keys.size(), [&](i64 j, auto span) {
    store(scores + j, load(scores + j, span) * problem.scale, Full{});
  });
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

void scale_features(const f32* from, i64 count, Floats factor, f32* to) {
  for_each_vector(count, [&](i64 i, auto span) { store(to + i, load(from + i, span) * factor, span); });
}

void turn_into_weights(Reader& reader, i64 count, i64 features) {
  Floats peak = reader.peak;
  for (i64 j = 0; j < count; j += lanes) peak = at_least(peak, load(reader.scores + j, Full{}));
  peak = fold<Max>(peak);
  const Floats shift = softmax_shift(peak), fading = softmax_weight(reader.peak - shift);
  Floats totals = reader.totals * fading;
  scale_features(reader.sums, features, fading, reader.sums);
  for (i64 j = 0; j < count; j += lanes) {
    const Floats weights = softmax_weight(load(reader.scores + j, Full{}) - shift);
    store(reader.scores + j, weights, Full{});
    totals += weights;
  }
  reader.peak = peak, reader.totals = totals;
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

// `indices` are heads that see the same keys. The buffer has a row of values for each, and one more.
void attend(const Attention& problem, Range indices, i64 query, f32* buffer) {
  const Head first(problem, indices.begin);
  const i64 key_count = end_of_keys(problem, first, query), features = problem.value.sizes[3];
  const Loops loops = loops_for(problem.key_type, indices.size());
  Reader readers[most_heads];
  for (i64 h = 0; h < indices.size(); ++h, buffer += whole_lines(features)) {
    readers[h].query = first.query.from(query, 0).data + h * problem.query.strides[1];
    readers[h].sums = buffer;
    fill_floats(0, features, buffer);
  }
  for (i64 block = 0; block < key_count; block += Visibility::most_keys) {
    const Visibility visible(problem, first, {query, query + 1},
                             clipped(block, Visibility::most_keys, key_count));
    if (visible.keys.size() == 0) continue;
    loops.multiply_keys(first, visible.keys, readers);
    for (i64 h = 0; h < indices.size(); ++h) {
      finish_scores(problem, first.later(problem, h), query, visible, readers[h].scores);
      turn_into_weights(readers[h], visible.keys.size(), features);
    }
    loops.add_values(first, visible.keys, readers);
  }
  for (i64 h = 0; h < indices.size(); ++h) {
    const Head head = first.later(problem, h);
    const f32 total = fold<Sum>(readers[h].totals);
    scale_features(readers[h].sums, features, softmax_normaliser(Floats(total)),
                   head.result + query * problem.result.strides[2]);
    finish_queries_without_keys(problem, head, {query, query + 1}, &total, buffer);
  }
}

}  // namespace

bool attend_singly(rt::Call* call, const Attention& problem) {
  constexpr i64 cost_of_read = 8;
  const i64 queries = problem.query.sizes[2], features = problem.value.sizes[3];
  const i64 heads = problem.query.sizes[0] * problem.query.sizes[1];
  const i64 reads = problem.key.sizes[2] * (problem.query.sizes[3] + features);
  const i64 threads =
      useful_threads(call, static_cast<f64>(heads * queries) * static_cast<f64>(reads * cost_of_read));
  const bool see_alike = !problem.formulas.covers_by_head &&
                         (problem.allowed.data == nullptr || problem.allowed.strides[1] == 0);
  const i64 sharing = see_alike ? problem.query.sizes[1] / problem.key.sizes[1] : 1,
            families = heads / sharing;
  Split groups = Split::at_most(most_heads, sharing, 1);
  while (groups.parts < sharing && families * groups.parts * queries < threads) ++groups.parts;
  const Tasks tasks{families * groups.parts * queries, threads, (most_heads + 1) * whole_lines(features)};
  return run_tasks(call, tasks, [&](i64 task, f32* buffer) {
    const i64 family = task / queries / groups.parts * sharing;
    const Range group = groups[task / queries % groups.parts];
    attend(problem, {family + group.begin, family + group.end}, task % queries, buffer);
  });
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
