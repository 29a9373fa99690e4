// Attention with an online softmax over blocks of keys. Everything is computed transposed, with one query in
// each lane: the softmax then never crosses lanes, and neither keys nor values have to be packed.
#include "kernels/cpu/library/attention.h"
#include "kernels/cpu/library/tile.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr i64 width = tile_columns;  // Every matrix here is [some rows][width], with a column for each query.
constexpr i64 key_block = Visibility::most_keys;
constexpr i64 most_task_queries = 256;

// The queries of one strip, and how far they have come.
struct Group {
  Range queries;
  f32* scaled;  // [key features]
  f32* sums;    // [value features]: the values times their weights.
  f32* peaks;   // The largest score so far, to which the weights are relative.
  f32* totals;  // The sum of the weights.
};

void scale_rows(f32* column, i64 rows, Floats factor) {
#pragma unroll 2
  for (i64 i = 0; i < rows; ++i) store(column + i * width, load(column + i * width, Full{}) * factor, Full{});
}

Floats largest_score(const f32* column, i64 rows, Floats peak) {
  Floats peaks[4] = {peak, peak, peak, peak};
#pragma nounroll
  for (; rows >= 4; rows -= 4) {
#pragma unroll
    for (i64 j = 0; j < 4; ++j, column += width) peaks[j] = at_least(peaks[j], load(column, Full{}));
  }
#pragma nounroll
  for (; rows > 0; --rows, column += width) peaks[0] = at_least(peaks[0], load(column, Full{}));
  return at_least(at_least(peaks[0], peaks[1]), at_least(peaks[2], peaks[3]));
}

// Replaces scores by their weights, and returns the sum of these.
Floats weigh(f32* column, i64 rows, Floats shift) {
  Floats total = 0;
#pragma unroll 2
  for (i64 i = 0; i < rows; ++i) {
    const Floats weight = softmax_weight(load(column + i * width, Full{}) - shift);
    store(column + i * width, weight, Full{});
    total += weight;
  }
  return total;
}

// Attends a range of one head's queries.
class Attender {
 public:
  static i64 buffer_floats(const Attention& problem, i64 queries) {
    const i64 features = problem.key.sizes[3] + problem.value.sizes[3];
    return key_block * (2 * width + features) + round_up(queries, width) * (features + 2);
  }

  Attender(const Attention& problem, i64 head, Range queries, f32* buffer)
      : problem_(problem),
        head_(problem, head),
        index_(head),
        queries_(queries),
        key_features_(problem.key.sizes[3]),
        value_features_(problem.value.sizes[3]),
        scores_(buffer),
        copies_(scores_ + 2 * key_block * width),
        groups_(copies_ + key_block * (key_features_ + value_features_)) {}

  void run() {
    const i64 groups = ceil_div(queries_.size(), width);
    for (i64 i = 0; i < groups; ++i) start(group(i));
    const i64 key_count =
        problem_.is_causal ? lesser(problem_.key.sizes[2], queries_.end) : problem_.key.sizes[2];
    // Equal blocks, so that the last is not tiny. They do not depend on how the queries are cut.
    const Split blocks = Split::at_most(key_block, problem_.key.sizes[2], line_floats);
    for (i64 part = 0; part < blocks.parts && blocks[part].begin < key_count; ++part) {
      const Range block{blocks[part].begin, lesser(blocks[part].end, key_count)};
      look_ahead(block, key_count);
      bool has_block = false;
      for (i64 i = 0; i < groups; ++i) {
        const Visibility visible(problem_, head_, group(i).queries, block);
        if (visible.keys.size() == 0) continue;
        if (!has_block) fetch(groups > 1 ? block : visible.keys, groups > 1);
        has_block = true;
        absorb(group(i), visible);
      }
    }
    for (i64 i = 0; i < groups; ++i) finish(group(i));
  }

 private:
  [[nodiscard]] Group group(i64 index) const {
    f32* scaled = groups_ + index * width * (key_features_ + value_features_ + 2);
    f32* sums = scaled + key_features_ * width;
    f32* peaks = sums + value_features_ * width;
    return {clipped(queries_.begin + index * width, width, queries_.end), scaled, sums, peaks, peaks + width};
  }

  // While a block of keys is absorbed, fetches what comes next: another block, or the result and the next
  // head.
  void look_ahead(Range block, i64 key_count) {
    const i64* sizes = problem_.key.sizes;
    if (sizes[0] * sizes[1] * sizes[2] * 2 * (key_features_ + value_features_) < Lookahead::least_floats)
      return;
    lookahead_ = {};
    const bool is_last = block.end == key_count;
    const bool has_next_head = index_ + 1 < problem_.query.sizes[0] * problem_.query.sizes[1];
    const Head next = is_last && has_next_head ? Head(problem_, index_ + 1) : head_;
    const auto add = [&](const Strided& matrix, Range rows, i64 features) {
      lookahead_.add(matrix.from(rows.begin, 0).data, matrix.row_stride, rows.size(), features);
    };
    if (is_last) {
      add({head_.result, problem_.result.strides[2], 1}, queries_, value_features_);
      add(next.query, queries_, key_features_);
    }
    const Range keys = clipped(is_last ? 0 : block.end, key_block, key_count);
    next.key.look_ahead(lookahead_, keys);
    next.value.look_ahead(lookahead_, keys);
    // Half of the tiles, because a mask may leave no more.
    lookahead_.spread_over(ceil_div(queries_.size(), width) * (block.size() + value_features_) /
                           (2 * tile_rows));
  }

  // Rows that lie far apart fall into few of the cache's sets, which matters if they are read again.
  void fetch(Range keys, bool is_reread) {
    keys_ = head_.key.floats(keys, copies_, is_reread);
    values_ = head_.value.floats(keys, copies_ + key_block * key_features_, is_reread);
  }

  void start(const Group& group) const {
    const i64 count = group.queries.size();
    if (count % lanes != 0) fill_floats(0, key_features_ * width, group.scaled);
    copy_matrix(head_.query.from(group.queries.begin, 0).transposed(), key_features_, count, group.scaled,
                width);
    for (i64 lane = 0; lane < count; lane += lanes)
      scale_rows(group.scaled + lane, key_features_, problem_.scale);
    fill_floats(0, (value_features_ + 2) * width, group.sums);
    fill_floats(minus_infinity, width, group.peaks);
  }

  void finish(const Group& group) const {
    for (i64 lane = 0; lane < group.queries.size(); lane += lanes) {
      scale_rows(group.sums + lane, value_features_, softmax_normaliser(load(group.totals + lane, Full{})));
    }
    const i64 stride = problem_.result.strides[2];
    copy_matrix({group.sums, 1, width}, group.queries.size(), value_features_,
                head_.result + group.queries.begin * stride, stride);
    finish_queries_without_keys(problem_, head_, group.queries, group.totals, copies_);
  }

  void absorb(const Group& group, const Visibility& visible) {
    const Range keys = visible.keys;
    const i64 columns = round_up(group.queries.size(), lanes);
    multiply_strip<Operands::dense>({keys_.from(keys.begin, 0).data, keys_.row_stride, group.scaled, 0,
                                     scores_, width, keys.size(), key_features_, columns, false, nullptr,
                                     &lookahead_});
    if (const ScoreFormulas& formulas = problem_.formulas; formulas.across_queries != nullptr) {
      formulas.across_queries(
          formulas.closure, head_.batch, head_.number,
          {scores_, width, group.queries.begin, group.queries.end, keys.begin, keys.end, visible.is_masked});
    }
    if (head_.bias.data != nullptr) add_bias(group.queries, keys);
    if (head_.allowed != nullptr) hide_masked(group.queries, visible);
    if (problem_.is_causal) hide_later(group.queries, keys);
    const i64 weighty = soften(group, keys.size());
    multiply_strip<Operands::transposed_left>({values_.from(keys.begin, 0).data, values_.row_stride, scores_,
                                               0, group.sums, width, value_features_, weighty, columns, true,
                                               nullptr, &lookahead_});
  }

  void add_bias(Range queries, Range keys) const {
    const Strided bias = head_.bias.from(queries.begin, keys.begin).transposed();
    f32* copy = scores_ + key_block * width;
    if (bias.column_stride != 0) copy_matrix(bias, keys.size(), queries.size(), copy, width);
    for_each_vector(queries.size(), [&](i64 lane, auto span) {
#pragma nounroll
      for (i64 i = 0; i < keys.size(); ++i) {
        f32* score = scores_ + i * width + lane;
        const Floats term =
            bias.column_stride == 0 ? Floats(*bias.from(i, 0).data) : load(copy + i * width + lane, span);
        store(score, load(score, Full{}) + term, Full{});
      }
    });
  }

  void hide_masked(Range queries, const Visibility& visible) const {
    const i64 query_stride = problem_.allowed.strides[2], key_stride = problem_.allowed.strides[3];
    for (i64 key = visible.keys.begin; key < visible.keys.end; ++key) {
      if (visible.all[key - visible.first_key] != 0) continue;
      const u8* allowed = head_.allowed + queries.begin * query_stride + key * key_stride;
      f32* scores = scores_ + (key - visible.keys.begin) * width;
      for (i64 lane = 0; lane < queries.size(); lane += lanes) {
        const Mask seen = load_strided(reinterpret_cast<const bool*>(allowed + lane * query_stride),
                                       query_stride, live(Tail{lesser(lanes, queries.size() - lane)}));
        store(scores + lane, select(seen, load(scores + lane, Full{}), Floats(minus_infinity)), Full{});
      }
    }
  }

  void hide_later(Range queries, Range keys) const {
    for (i64 key = greater(keys.begin, queries.begin + 1); key < keys.end; ++key) {
      fill_floats(minus_infinity, key - queries.begin, scores_ + (key - keys.begin) * width);
    }
  }

  // Turns the scores into weights, and makes the group's sums relative to the new peaks. Returns how many
  // keys are left without those at the end to which a bias leaves no weight.
  [[nodiscard]] i64 soften(const Group& group, i64 keys) const {
    const i64 count = group.queries.size();
    Floats shifts[tile_vectors];
    i64 weighty = 0;
    for (i64 lane = 0; lane < count; lane += lanes) {
      const Floats old_peak = load(group.peaks + lane, Full{});
      const Floats peak = largest_score(scores_ + lane, keys, old_peak);
      const Floats shift = shifts[lane / lanes] = softmax_shift(peak);
      const Floats fading = softmax_weight(old_peak - shift);
      store(group.peaks + lane, peak, Full{});
      // Sums and totals are still zero while the peak is -inf.
      if (!all(eq(old_peak, Floats(minus_infinity)))) {
        scale_rows(group.sums + lane, value_features_, fading);
        scale_rows(group.totals + lane, 1, fading);
      }
      const Mask is_query = live(Tail{lesser(lanes, count - lane)});
      const auto vanishes = [&](i64 key) {
        const Floats score = load(scores_ + key * width + lane, Full{}) - shift;
        return !any(both(is_query, negate(lt(score, Floats(vanishing_score)))));
      };
      i64 end = keys;
      while (head_.bias.data != nullptr && end > weighty && vanishes(end - 1)) --end;
      weighty = greater(weighty, end);
    }
    for (i64 lane = 0; lane < count; lane += lanes) {
      const Floats total = weigh(scores_ + lane, weighty, shifts[lane / lanes]);
      store(group.totals + lane, load(group.totals + lane, Full{}) + total, Full{});
    }
    return weighty;
  }

  const Attention& problem_;
  Head head_;
  i64 index_;
  Range queries_;
  i64 key_features_, value_features_;
  f32* scores_;  // [key_block], and as much again for a bias.
  f32* copies_;
  f32* groups_;
  Strided keys_{}, values_{};
  Lookahead lookahead_;
};

}  // namespace

bool attend_in_tiles(rt::Call* call, const Attention& problem) {
  const i64 heads = problem.query.sizes[0] * problem.query.sizes[1];
  const i64 queries = problem.query.sizes[2];
  const i64 per_query = problem.key.sizes[2] * (problem.key.sizes[3] + problem.value.sizes[3] + 2 * lanes);
  const i64 threads =
      useful_threads(call, static_cast<f64>(heads * round_up(queries, lanes)) * static_cast<f64>(per_query));
  Split parts = Split::at_most(most_task_queries, queries, width);
  if (threads > 1) parts.parts = lesser(parts.units(), greater(parts.parts, ceil_div(4 * threads, heads)));
  const Tasks tasks{heads * parts.parts, threads, Attender::buffer_floats(problem, parts.longest())};
  return run_tasks(call, tasks, [&](i64 task, f32* buffer) {
    // Later queries come first, because under a causal mask they take longest.
    Attender(problem, task / parts.parts, parts[parts.parts - 1 - task % parts.parts], buffer).run();
  });
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
