// Applies a model's formulas for scores and masks, and finds the tiles of keys that a mask leaves.
//
// The compiler writes the formulas as a struct that derives from NoFormulas. Their batch, head and query are
// always in range. A key may lie past the last.
#pragma once

#include "kernels/attention_blocks.h"
#include "kernels/cuda/attention/softmax.h"

namespace ingot::cuda::attention {

template <class T>
struct NoFormulas {
  const Problem& problem;

  INGOT_INLINE f32 score(f32 scaled, int /*batch*/, int /*head*/, int /*query*/, int /*key*/) const {
    return scaled;
  }
  INGOT_INLINE bool shows(int /*batch*/, int /*head*/, int /*query*/, int /*key*/) const { return true; }
  // Bounds of `shows` over a block of queries and a block of keys.
  INGOT_INLINE bool may_show(int /*batch*/, int /*head*/, int /*queries*/, int /*keys*/) const {
    return true;
  }
  INGOT_INLINE bool shows_all(int /*batch*/, int /*head*/, int /*queries*/, int /*keys*/) const {
    return false;
  }

  template <class Capture>
  INGOT_INLINE Capture captured(int position) const {
    Capture value;
    memcpy(&value, &problem.captures[position], sizeof value);
    return value;
  }

  // The instruction is within 2^-11, and a model in 16-bit floats has rounded its products by that much.
  template <class Real>
  INGOT_INLINE static Real tanh(Real x) {
    if constexpr (is_half<T> && is_same<Real, f32>) {
      asm("tanh.approx.f32 %0, %0;" : "+f"(x));
      return x;
    } else {
      return ::tanh(x);
    }
  }
};

// Up to `lanes` elements, of which `count` exist.
template <int lanes, class T>
INGOT_INLINE Pack<T, lanes> load_first(const T* from, int count) {
  return load<lanes, unaligned>(from, Part{Part::between(0, min(max(count, 0), lanes))});
}

template <Form form>
INGOT_INLINE f32 hidden_score(const Problem& problem) {
  return form.masking == Masking::filling ? problem.hidden_score : minus_infinity();
}

// The scores that a lane has of one query. They come in pairs of neighbouring keys, `spacing` keys apart.
template <Form form, int groups, int spacing>
struct LaneScores {
  int batch, head, query, first_key;

  static constexpr int count = 2 * groups;
  static constexpr int offset_of(int i) { return i / 2 * spacing + i % 2; }

  // A bit for each score. The whole warp must come here.
  template <class Formulas>
  INGOT_INLINE u32 shown(const Formulas& formulas) const {
    static_assert(count <= 32);
    u32 bits = 0;
    if constexpr (form.masks_by_key) {
      // The quads agree, so each lane looks at one key for each member.
      constexpr int member_spacing = spacing == 2 ? count : 2;
      const int own = threadIdx.x % 4,
                key = first_key - own * member_spacing + offset_of(threadIdx.x % warp_size % count);
#pragma unroll
      for (int member = 0; member < 4; ++member) {
        const u32 votes =
            __ballot_sync(~0U, formulas.shows(batch, head, query, key + member * member_spacing));
        if (member == own) bits = votes & ~0U >> (32 - count);
      }
    } else {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        if (formulas.shows(batch, head, query, first_key + offset_of(i))) bits |= 1U << i;
      }
    }
    return bits;
  }

  template <class Formulas, class Biases>
  INGOT_INLINE void adjust(f32 (&scores)[groups][4], int half, const Formulas& formulas,
                           const Biases& biases) const {
    if constexpr (form.defers_scale()) return;
    const f32 scale = formulas.problem.scale;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      f32& score = scores[i / 2][2 * half + i % 2];
      if constexpr (form.has_bias && !form.has_score_formula) {
        score = fmaf(score, scale, static_cast<f32>(biases[i]));
      } else {
        score = formulas.score(score * scale, batch, head, query, first_key + offset_of(i));
        if constexpr (form.has_bias) score += static_cast<f32>(biases[i]);
      }
    }
  }

  INGOT_INLINE static void hide(f32 (&scores)[groups][4], int half, u32 shown, const Problem& problem) {
    const f32 hidden = hidden_score<form>(problem);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if ((shown & 1U << i) == 0) scores[i / 2][2 * half + i % 2] = hidden;
    }
  }

  // Hides the keys past the last, and past the diagonal of a causal attention.
  INGOT_INLINE void hide_beyond_edges(f32 (&scores)[groups][4], int half, const Problem& problem) const {
    const int end = keys_in_reach<form>(problem, query) - first_key;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (offset_of(i) >= end) scores[i / 2][2 * half + i % 2] = minus_infinity();
    }
  }
};

struct QueryRange {
  int batch, head, first, last;
};

// Goes through the tiles `first_tile`, `first_tile + stride` and so on, leaving out those that no query of a
// range can see. A whole warp must call it, and looks at 32 tiles at once.
template <Form form, int tile_keys, class Formulas>
class KeyTiles {
 public:
  struct Step {
    int number;
    bool is_masked;  // Otherwise the mask shows all of it.
  };

  INGOT_INLINE KeyTiles(const Formulas& formulas, QueryRange queries, int first_tile = 0, int stride = 1)
      : formulas_(formulas), queries_(queries), first_tile_(first_tile), stride_(stride) {
    keys_ = keys_in_reach<form>(formulas.problem, queries.last);
    count_ = ceil_div<u32>(max(ceil_div(keys_, tile_keys) - first_tile, 0), stride);
    if constexpr (form.masking == Masking::filling) skips_ = is_worth_looking() && each_query_sees_a_key();
  }

  INGOT_INLINE int keys() const { return keys_; }
  INGOT_INLINE int count() const { return count_; }
  INGOT_INLINE int first_key_of(int number) const { return (first_tile_ + number * stride_) * tile_keys; }

  // Its number is at least `count()` if there is none from `number` on.
  INGOT_INLINE Step first_from(int number) {
    if (form.masking == Masking::none || !is_worth_looking()) return {number, form.masking != Masking::none};
    for (; number < count_; number = (window_ + 1) * warp_size) {
      if (number / warp_size != window_) look_at(number / warp_size);
      const u32 rest = shown_ >> number % warp_size;
      if (rest == 0) continue;
      number += __ffs(rest) - 1;
      return {number, (whole_ >> number % warp_size & 1) == 0};
    }
    return {count_, true};
  }

 private:
  // Looking delays the first load.
  INGOT_INLINE bool is_worth_looking() const { return keys_ > most_unbounded_keys; }

  INGOT_INLINE void look_at(int window) {
    window_ = window;
    const int number = window * warp_size + threadIdx.x % warp_size;
    bool may_show = !skips_;
    bool shows_all = true;
    if (number < count_) {
      const int first_key = first_key_of(number);
      const int last_key = min(first_key + tile_keys, keys_) - 1;
#pragma unroll 1
      for (int row = queries_.first / mask_block; row <= queries_.last / mask_block; ++row) {
#pragma unroll 1
        for (int column = first_key / mask_block; column <= last_key / mask_block; ++column) {
          may_show |= formulas_.may_show(queries_.batch, queries_.head, row, column);
          shows_all &= formulas_.shows_all(queries_.batch, queries_.head, row, column);
        }
      }
    }
    shown_ = __ballot_sync(~0U, number < count_ && may_show);
    whole_ = __ballot_sync(~0U, shows_all);
  }

  // A query that sees no key weighs all the filled ones, so none can be skipped.
  INGOT_INLINE bool each_query_sees_a_key() const {
    const int columns = ceil_div(keys_in_reach<form>(formulas_.problem, queries_.first), mask_block);
#pragma unroll 1
    for (int row = queries_.first / mask_block; row <= queries_.last / mask_block; ++row) {
      bool sees = false;
#pragma unroll 1
      for (int first = 0; first < columns && !sees; first += warp_size) {
        const int column = min<int>(first + threadIdx.x % warp_size, columns - 1);
        sees = __any_sync(~0U, formulas_.shows_all(queries_.batch, queries_.head, row, column));
      }
      if (!sees) return false;
    }
    return true;
  }

  const Formulas& formulas_;
  QueryRange queries_;
  int first_tile_, stride_;
  int keys_, count_;
  bool skips_ = true;
  int window_ = -1;
  u32 shown_ = 0, whole_ = 0;  // A bit for each tile of the window.
};

}  // namespace ingot::cuda::attention
