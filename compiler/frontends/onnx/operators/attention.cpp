// Attention and rotary embeddings.
#include "compiler/ops/composites/attention.h"

#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/shapes/slicing.h"

namespace ingot::onnx {
namespace {

// Between [batch, positions, heads * width] and [batch, heads, positions, width].
Tensor split_heads(Tensor x, Expr heads) {
  expect_rank(x, 3, 3, "an input");
  x.builder().require(x.size(2) % heads == 0,
                      {"{} features do not divide into {} heads", {x.size(2), heads}});
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
}

Tensor merge_heads(Tensor x) {
  return reshape(transpose(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

// The tables are [batch, positions, half of the width that turns].
Tensor rotated(Tensor x, Tensor cosines, Tensor sines, bool is_interleaved) {
  const Expr half = cosines.size(2);
  x.builder().require(2 * half <= x.size(3),
                      {"{} features cannot turn in a head of {}", {2 * half, x.size(3)}});
  const auto whole = [&](Tensor table) {
    return broadcast_to(cast(table, compute_type(x.dtype())), {x.size(0), x.size(2), half});
  };
  cosines = whole(cosines);
  sines = whole(sines);
  const auto side = [&](int which) {
    return x.builder().map(with(x.shape(), 3, half), [&](const Index& i) {
      const auto part = [&](int at) {
        return widen(x.at(with(i, 3, is_interleaved ? 2 * i[3] + at : i[3] + at * half)));
      };
      const Expr cosine = cosines.at(without(i, 1)), sine = sines.at(without(i, 1));
      return cast(which == 0 ? part(0) * cosine - part(1) * sine : part(0) * sine + part(1) * cosine,
                  x.dtype());
    });
  };
  const Tensor turned = is_interleaved
                            ? reshape(concatenate({unsqueeze(side(0), 4), unsqueeze(side(1), 4)}, 4),
                                      with(x.shape(), 3, 2 * half))
                            : concatenate({side(0), side(1)}, 3);
  return concatenate({turned, slice(x, 3, 2 * half, x.size(3) - 2 * half)}, 3);
}

Tensor rows_at(Tensor table, Tensor positions) {
  expect_rank(table, 2, 2, "a table of angles");
  expect_rank(positions, 2, 2, "position_ids");
  expect_indices(positions);
  check_indices(positions, table.size(0), Negative::refused);
  return take_at(table, 0, positions);
}

Tensor rotary_embedding(const Call& call) {
  const Tensor given = call.floats(0, 3, 4);
  call.ignore({"num_heads"});
  const Tensor x = given.rank() == 4 ? given : split_heads(given, call.count("num_heads"));
  const int64_t width = call.integer("rotary_embedding_dim", 0);
  const auto table = [&](size_t position) {
    const Tensor rows =
        call.has(3) ? rows_at(call.floats(position), call.tensor(3)) : call.floats(position, 3, 3);
    return checked_slice(rows, 2, 0, (width == 0 ? x.size(3) : width) / 2);
  };
  const Tensor result = rotated(x, table(1), table(2), call.flag("interleaved"));
  return given.rank() == 4 ? result : merge_heads(result);
}

// A scale of 0 stands for the usual one.
AttentionProblem problem_of(const Call& call, Tensor query, Tensor key, Tensor value) {
  const double scale = call.number("scale", 0), cap = call.number("softcap", 0);
  AttentionProblem problem{query,
                           key,
                           value,
                           {},
                           scale != 0 ? real(scale, DType::f64) : 1 / sqrt(cast(query.size(3), DType::f64))};
  expect(cap <= 0 || query.dtype() != DType::f64, "softcap is not supported for float64");
  if (cap > 0) problem.formulas.score = tanh(scaled_product() / cap) * cap;
  return problem;
}

// Keys past the end of the given mask are hidden too.
Tensor with_rule(const AttentionProblem& problem, std::optional<Tensor> given, const Element& shows) {
  Builder& builder = problem.query.builder();
  const Shape shape = problem.score_shape();
  if (!given) return builder.map(shape, shows);
  const Expr hidden = given->dtype() == DType::boolean ? boolean(false) : lowest_value(problem.query.dtype());
  Tensor mask = with_rank(cast(*given, hidden.dtype()), 4);
  expect_rank(mask, 4, 4, "the mask");
  builder.require(mask.size(3) <= shape[3],
                  {"the mask has {} keys, but there are {}", {mask.size(3), shape[3]}});
  mask = broadcast_to(pad(mask, {0, 0, 0, 0}, {0, 0, 0, shape[3] - mask.size(3)}, hidden), shape);
  return builder.map(shape, [&](const Index& i) { return select(shows(i), mask.at(i), hidden); });
}

Tensor scores_of(AttentionProblem problem, int64_t stage) {
  expect(stage >= 0 && stage <= 3, "qk_matmul_output_mode must be from 0 to 3");
  if (stage < 2) {
    problem.mask.reset();
    problem.rules.is_causal = false;
  }
  if (stage == 0) problem.formulas = {};
  return cast(stage == 3 ? softmax(problem.scores(), 3, true) : problem.scores(), problem.query.dtype());
}

Tensors attention(const Call& call) {
  const int rank = call.floats(0, 3, 4).rank();
  call.ignore({"q_num_heads", "kv_num_heads", "softmax_precision"});
  const auto heads_of = [&](size_t position, std::string_view count, size_t past) {
    Tensor x = call.floats(position, rank, rank);
    if (rank == 3) x = split_heads(x, call.count(count));
    if (position == 0 || !call.has(past)) return x;
    require_same_type(x, call.tensor(past));
    return concatenate({call.tensor(past, 4, 4), x}, 2);
  };
  const Tensor query = heads_of(0, "q_num_heads", 0);
  const Tensor key = heads_of(1, "kv_num_heads", 4), value = heads_of(2, "kv_num_heads", 5);
  AttentionProblem problem = problem_of(call, query, key, cast(value, query.dtype()));
  const auto lengths = call.optional(6);
  if (lengths) require_shape(*lengths, {query.size(0)}, "nonpad_kv_seqlen");
  const int64_t left = call.integer("left_window_size", -1);
  int64_t right = call.integer("right_window_size", -1);
  if (call.flag("is_causal")) right = 0;
  const Expr past = call.has(4) ? call.tensor(4).size(2) : 0;
  const bool is_banded = left >= 0 || right > 0 || (right == 0 && (lengths || !past.is(0)));
  problem.rules.is_causal = right == 0 && !is_banded;
  if (is_banded || lengths || call.has(3)) {
    problem.mask = with_rule(problem, call.optional(3), [&](const Index& i) {
      const Expr length = lengths ? trusted(lengths->at({i[0]}), key.size(2) + 1) : key.size(2);
      const Expr ahead = i[3] - i[2] - (lengths ? length - query.size(2) : past);
      return i[3] < length && (boolean(left < 0) || ahead >= -left) &&
             (boolean(right < 0 || !is_banded) || ahead <= right);
    });
  }
  const Tensor result = attend(problem);
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  Tensors results{rank == 3 ? merge_heads(result) : result, key, value};
  if (call.wants(3)) results.push_back(scores_of(problem, stage));
  return results;
}

// Query, key and value, which may come side by side in the first input.
Tensors grouped_heads(const Call& call) {
  const int64_t heads = call.count("num_heads"), shared = call.count("kv_num_heads");
  if (!call.has(1))
    return split_by_lengths(split_heads(call.floats(0), heads + 2 * shared), 1, {heads, shared, shared});
  return {split_heads(call.floats(0), heads), split_heads(call.floats(1), shared),
          split_heads(call.floats(2), shared)};
}

// The caches may be longer than their content. In a first call, shorter prompts are padded at the end.
Tensors grouped_query_attention(const Call& call) {
  Builder& builder = call.builder();
  Tensors heads = grouped_heads(call);
  const Expr batch = heads[0].size(0), count = heads[0].size(2), total = call.size(6);
  builder.require(total >= count,
                  {"total_sequence_length is {}, but there are {} new positions", {total, count}});
  expect(call.integer("smooth_softmax", 0) <= 0, "smooth_softmax is not supported");
  expect_indices(call.tensor(5));
  const Tensor lasts = reshape(cast(call.tensor(5), DType::i64), {batch});
  check_indices(lasts, total, Negative::refused);
  const Tensor starts = elementwise(
      lasts, [&](Expr last) { return choose(total == count, 0, last + cast(1 - count, DType::i64)); });
  check_indices(starts, (call.has(3) ? call.tensor(3, 4, 4).size(2) : 0) + 1, Negative::refused);
  const auto start_of = [&](Expr row) { return trusted(starts.at({row}), total); };

  const bool is_interleaved = call.flag("rotary_interleaved");
  if (call.flag("do_rotary")) {
    const Tensor positions =
        call.has(9) ? call.tensor(9)
                    : builder.map({batch, count}, [&](const Index& i) { return start_of(i[0]) + i[1]; });
    for (const int which : {0, 1})
      heads[which] = rotated(heads[which], rows_at(call.floats(7), positions),
                             rows_at(call.floats(8), positions), is_interleaved);
  }
  for (const size_t which : {1, 2}) {
    const Tensor added = heads[which];
    const Tensor past = call.has(which + 2) ? call.tensor(which + 2, 4, 4) : slice(added, 2, 0, 0);
    require_same_type(added, past);
    require_shape(past, with(added.shape(), 2, past.size(2)), "a cache");
    heads[which] = builder.map(with(past.shape(), 2, max(total, past.size(2))), [&](const Index& i) {
      const Expr place = i[2] - start_of(i[0]), nothing = real(0, past.dtype());
      return select(place < 0, when(i[2] < past.size(2), past.at(i), nothing),
                    when(place >= 0 && place < count, added.at(with(i, 2, place)), nothing));
    });
  }
  AttentionProblem problem =
      problem_of(call, heads[0], slice(heads[1], 2, 0, total), slice(heads[2], 2, 0, total));
  const int64_t window = call.integer("local_window_size", -1);
  problem.mask = with_rule(problem, call.optional(10), [&](const Index& i) {
    const Expr behind = start_of(i[0]) + i[2] - i[3];
    return behind >= 0 && i[3] <= trusted(lasts.at({i[0]}), total) &&
           (boolean(window < 0) || behind < window);
  });
  return {merge_heads(attend(problem)), heads[1], heads[2]};
}

}  // namespace

void add_attention(Registry& registry) {
  registry.add("Attention", attention);
  registry.add("RotaryEmbedding", rotary_embedding);
  registry.add("com.microsoft.GroupQueryAttention", grouped_query_attention);
}

}  // namespace ingot::onnx
