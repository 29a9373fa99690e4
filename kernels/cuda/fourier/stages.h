// Stockham's algorithm, on lines that fit shared memory. The first stage reads the operand and the last
// writes the result, so each is moved once.
#pragma once

#include "kernels/cuda/fourier/butterflies.h"
#include "kernels/cuda/fourier/plan.h"

namespace ingot::cuda {

template <class T, FourierPlan plan>
class FourierStages {
 public:
  INGOT_INLINE explicit FourierStages(const FourierLines& lines)
      : lines_(lines),
        slot_(plan.is_side_by_side ? threadIdx.x % plan.lines : threadIdx.x / plan.members),
        member_(plan.is_side_by_side ? threadIdx.x / plan.lines : threadIdx.x % plan.members),
        line_(i64{blockIdx.x} * plan.lines + slot_) {}

  INGOT_INLINE void run() const {
    begin_kernel();
    stage<0, 1, 0>();
  }

 private:
  using Number = Complex<T>;
  static constexpr int length = plan.length;
  static constexpr int reals = plan.is_halved ? 2 * length : length, frequencies = reals / 2 + 1;
  static constexpr bool untangles = plan.is_halved && plan.from_reals;

  static constexpr int roots_of_stages() {
    int count = 0;
    for (int next = 1, done = plan.radices[0]; done < length; count += done) done *= plan.radices[next++];
    return count;
  }

  INGOT_INLINE bool is_live() const { return line_ < lines_.count; }
  INGOT_INLINE Number root(int index) const { return static_cast<const Number*>(lines_.roots)[index]; }
  INGOT_INLINE Number& held(int element) const {
    const int place = FourierPlan::place_of(element);
    constexpr int room = plan.line_room();
    return shared_memory<Number>()[plan.is_side_by_side ? place * plan.lines + slot_ : slot_ * room + place];
  }

  // Among lines of `count` elements.
  INGOT_INLINE i64 offset_of(int element, int count) const {
    if (!plan.is_side_by_side) return line_ * count + element;
    return (line_ / lines_.inner * count + element) * lines_.inner + line_ % lines_.inner;
  }

  INGOT_INLINE static bool is_real_at(int frequency) { return frequency == 0 || 2 * frequency == reals; }

  INGOT_INLINE Number given_frequency(int k) const {
    const Number z = static_cast<const Number*>(lines_.in)[offset_of(k, frequencies)];
    return {z.real, is_real_at(k) ? 0 : z.imaginary};
  }

  INGOT_INLINE Number given(int k) const {
    if constexpr (plan.to_reals && plan.is_halved) {
      constexpr int first_root = roots_of_stages();
      const Number low = given_frequency(k), high = given_frequency(length - k).conjugate();
      return low + high + ((low - high) * root(first_root + k)).times_i();
    } else if constexpr (plan.to_reals) {
      return k < frequencies ? given_frequency(k) : given_frequency(length - k).conjugate();
    } else if constexpr (plan.from_reals && !plan.is_halved) {
      return {static_cast<const T*>(lines_.in)[offset_of(k, length)], 0};
    } else {
      return static_cast<const Number*>(lines_.in)[offset_of(k, length)];
    }
  }

  INGOT_INLINE void give(int k, Number z) const {
    if constexpr (plan.from_reals) {
      if (k < frequencies)
        static_cast<Number*>(lines_.out)[offset_of(k, frequencies)] = {z.real,
                                                                       is_real_at(k) ? 0 : z.imaginary};
    } else if constexpr (plan.to_reals && !plan.is_halved) {
      static_cast<T*>(lines_.out)[offset_of(k, length)] = z.real;
    } else {
      static_cast<Number*>(lines_.out)[offset_of(k, length)] = z;
    }
  }

  // From the transform of reals taken in pairs to their own.
  INGOT_INLINE void untangle() const {
    constexpr int first_root = roots_of_stages();
#pragma unroll
    for (int first = 0; first <= length / 2; first += plan.members) {
      const int k = first + member_;
      if (k > length / 2) continue;
      const Number low = held(k), high = held(k == 0 ? 0 : length - k).conjugate();
      const Number even = Number{}.plus(low + high, 0.5);
      const Number odd = ((high - low) * root(first_root + k)).times_i();
      give(k, even.plus(odd, 0.5));
      if (2 * k != length) give(length - k, even.plus(odd, -0.5).conjugate());
    }
  }

  // `done` is the product of the earlier radices.
  template <int number, int done, int first_root>
  INGOT_INLINE void stage() const {
    constexpr int radix = plan.radices[number], count = length / radix;
    constexpr int turns = (count + plan.members - 1) / plan.members;
    constexpr bool is_last = done == count, leaves = is_last && !untangles;
    Number x[turns][radix];
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const int own = turn * plan.members + member_;
      if (!is_live() || own >= count) continue;
#pragma unroll
      for (int leg = 0; leg < radix; ++leg) {
        x[turn][leg] = number == 0 ? given(own + leg * count) : held(own + leg * count);
        if (number > 0 && leg > 0) x[turn][leg] = x[turn][leg] * root(first_root + leg * done + own % done);
      }
      butterfly<plan.sign>(x[turn]);
    }
    if (number > 0 && !leaves) __syncthreads();
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const int own = turn * plan.members + member_, first = own / done * done * radix + own % done;
      if (!is_live() || own >= count) continue;
#pragma unroll
      for (int leg = 0; leg < radix; ++leg) {
        if constexpr (leaves) {
          give(first + leg * done, x[turn][leg]);
        } else {
          held(first + leg * done) = x[turn][leg];
        }
      }
    }
    if (!leaves) __syncthreads();
    if constexpr (!is_last) {
      stage<number + 1, done * radix, number == 0 ? 0 : first_root + done * radix>();
    } else if constexpr (untangles) {
      if (is_live()) untangle();
    }
  }

  const FourierLines& lines_;
  u32 slot_, member_;
  i64 line_;
};

}  // namespace ingot::cuda
