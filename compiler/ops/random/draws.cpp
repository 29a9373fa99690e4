#include "compiler/ops/random/draws.h"

#include <cmath>
#include <numbers>

#include "compiler/ops/ordering/searching.h"
#include "compiler/ops/ordering/sorting.h"
#include "compiler/ops/reductions/running.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

constexpr uint64_t golden_step = 0x9e3779b97f4a7c15;

Expr shifted(Expr word, int bits) { return apply(Op::shift_right, {word, integer(bits, DType::u64)}); }

int digits_of(DType type) {
  switch (type) {
    case DType::bf16: return 8;
    case DType::f16: return 11;
    case DType::f32: return 24;
    default: return 53;
  }
}

// The word's first `bits` after the point.
Expr fraction_of(Expr word, int bits, DType type) {
  return cast(cast(shifted(word, 64 - bits), bits < 32 ? DType::i32 : DType::i64), type) *
         std::ldexp(1.0, -bits);
}

// The small ones decide a race, so they get all the bits that a float has room for.
Expr exponential_of(Expr word, DType type) {
  const Expr fraction = clamp(fraction_of(word, 63, type), real(0x1p-64, type),
                              real(1 - std::ldexp(1.0, -digits_of(type)), type));
  return -apply(Op::log1p, {-fraction});
}

void check_weights(Tensor weights) {
  Builder& builder = weights.builder();
  const int last = weights.rank() - 1;
  const Tensor lowest = reduce(Reducer::min, weights, {last}, KeepDim::no),
               highest = reduce(Reducer::max, weights, {last}, KeepDim::no);
  builder.check(lowest.shape(),
                [&](const Index& i) {
                  return lowest.at(i) >= 0 && highest.at(i) > 0 &&
                         highest.at(i) < highest_value(weights.dtype());
                },
                {}, {"probabilities must be finite, not negative and not all zero"});
}

Tensor draw_with_replacement(Tensor weights, Expr count) {
  const int last = weights.rank() - 1;
  const Tensor totals = running(Reducer::sum, cast(weights, DType::f64), last);
  const Tensor marks = random_fractions(weights.builder(), with(weights.shape(), last, count), DType::f64) *
                       slice(totals, last, weights.size(last) - 1, 1);
  const Expr highest = cast(weights.size(last) - 1, DType::i64);
  return elementwise(search_sorted(totals, marks, Ties::after),
                     [&](Expr position) { return min(position, highest); });
}

}  // namespace

// SplitMix64.
Expr stream_at(Expr start, Expr position) {
  Expr word = start + (cast(position, DType::u64) + 1) * golden_step;
  word = (word ^ shifted(word, 30)) * uint64_t{0xbf58476d1ce4e5b9};
  word = (word ^ shifted(word, 27)) * uint64_t{0x94d049bb133111eb};
  return word ^ shifted(word, 31);
}

Expr open_fraction_of(Expr word) { return fraction_of(word, 52, DType::f64) + 0x1p-53; }

// Box and Muller's transform.
Expr normal_of(Expr word, DType type) {
  const Expr tail = max(fraction_of(word, 63, type), 0x1p-64);
  const Expr turn = fraction_of(stream_at(word, 0), digits_of(type), type);
  return sqrt(-2 * log(tail)) * apply(Op::cos, {2 * std::numbers::pi * turn});
}

Tensor random_bits(Builder& builder, const Shape& shape) {
  const Builder::Draw draw = builder.next_draw();
  const Tensor start = stored(builder.map({}, [&](const Index& /*i*/) {
    const Expr own = stream_at(integer(0, DType::u64), draw.seed.at({}));
    return stream_at(stream_at(own, draw.calls.at({})), draw.number);
  }));
  return builder.map(shape, [&](const Index& i) { return stream_at(start.at({}), flatten_index(i, shape)); });
}

Tensor random_fractions(Builder& builder, const Shape& shape, DType type) {
  return elementwise(random_bits(builder, shape),
                     [&](Expr word) { return fraction_of(word, digits_of(type), compute_type(type)); });
}

Tensor random_exponentials(Builder& builder, const Shape& shape, DType type) {
  return elementwise(random_bits(builder, shape),
                     [&](Expr word) { return exponential_of(word, compute_type(type)); });
}

Tensor random_normals(Builder& builder, const Shape& shape, DType type) {
  return elementwise(random_bits(builder, shape),
                     [&](Expr word) { return normal_of(word, compute_type(type)); });
}

// Without replacement it is a race: each position arrives after an exponential time, at the rate of its
// weight.
Tensor draw_positions(Tensor weights, Expr count, Replacement replacement) {
  Builder& builder = weights.builder();
  weights = widen(weights);
  const int last = weights.rank() - 1;
  builder.require(count > 0 && weights.size(last) > 0,
                  {"cannot draw {} from {} categories", {count, weights.size(last)}});
  check_weights(weights);
  if (replacement == Replacement::with && !count.is(1)) return draw_with_replacement(weights, count);
  builder.require(count <= weights.size(last),
                  {"cannot draw {} from {} categories without replacement", {count, weights.size(last)}});
  const Tensor speeds =
      stored(elementwise(weights, random_exponentials(builder, weights.shape(), weights.dtype()),
                         [](Expr weight, Expr time) { return log(weight) - log(time); }));
  return count.is(1) ? arg_reduce(Reducer::max, speeds, {last}, KeepDim::yes)
                     : top_k(speeds, count, last, Direction::descending)[1];
}

}  // namespace ingot
