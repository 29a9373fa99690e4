// Transforms `lanes` sequences at once, by decimation in time. Going depth first keeps the work in L1.
#pragma once

#include "kernels/cpu/library/fourier/roots.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace fourier {

template <class T>
class Butterflies {
 public:
  // `roots[k * step]` is at k / length of a turn.
  Butterflies(i64 length, int sign, const Complex<T>* roots, i64 step)
      : length_(length), sign_(sign), roots_(roots), step_(step) {
    int count = 0;
    i64 rest = length >> __builtin_ctzll(length);
    if (__builtin_ctzll(length) % 2 == 1) radices_[count++] = 2;
    for (int prime = 3; rest > 1; prime += 2) {
      for (; rest % prime == 0; rest /= prime) radices_[count++] = prime;
    }
    for (int four = 0; four < __builtin_ctzll(length) / 2; ++four) radices_[count++] = 4;
  }

  [[nodiscard]] i64 length() const { return length_; }

  void transform(const Column<T>* in, Column<T>* out) const {
    if (length_ == 1)
      *out = *in;
    else
      transform(in, 1, out, length_, radices_);
  }

 private:
  void transform(const Column<T>* in, i64 stride, Column<T>* out, i64 length, const int* radices) const {
    const int radix = radices[0];
    const i64 part = length / radix;
    if (part == 1) return stage<false>(radix, {in, stride, out, 1, 1, 0, 0});
    if (part == radices[1]) {
      stage<false>(radices[1], {in, stride * radix, out, 1, radix, stride, part});
    } else {
      for (int each = 0; each < radix; ++each)
        transform(in + each * stride, stride * radix, out + each * part, part, radices + 1);
    }
    stage<true>(radix, {out, part, out, part, part, 1, 1, stride * step_});
  }

  // `count` butterflies. Their legs are a `stride` apart, and they themselves a `step`.
  struct Stage {
    const Column<T>* in;
    i64 in_stride;
    Column<T>* out;
    i64 out_stride, count, in_step, out_step;
    i64 root_step = 0;
  };

  template <bool turns>
  INGOT_INLINE void stage(int radix, const Stage& work) const {
    switch (radix) {
      case 2: return stage_of<2, turns>(2, work);
      case 3: return stage_of<3, turns>(3, work);
      case 4: return stage_of<4, turns>(4, work);
      case 5: return stage_of<5, turns>(5, work);
      default: return stage_of<largest_fourier_prime, turns>(radix, work);
    }
  }

  template <int most, bool turns>
  [[gnu::noinline]] void stage_of(int any_radix, Stage work) const {
    const int radix = most == largest_fourier_prime ? any_radix : most;
    const Complex<T>* const roots = roots_;
    const i64 quarter = (sign_ > 0 ? 1 : 3) * work.out_stride, three_quarters = 4 * work.out_stride - quarter;
    Complex<T> waves[most];
    if constexpr (most % 2 == 1) {
      for (int leg = 0; leg < radix; ++leg) waves[leg] = roots[leg * (length_ / radix) * step_];
    }
    for (i64 k = 0; k < work.count; ++k, work.in += work.in_step, work.out += work.out_step) {
      Column<T> x[most];
      x[0] = work.in[0];
      for (int leg = 1; leg < radix; ++leg) {
        x[leg] = work.in[leg * work.in_stride];
        if (turns) x[leg] = x[leg] * in_all_lanes(roots[leg * k * work.root_step]);
      }
      if constexpr (most == 2) {
        work.out[0] = x[0] + x[1], work.out[work.out_stride] = x[0] - x[1];
      } else if constexpr (most == 4) {
        const Column<T> even = x[0] + x[2], odd = x[1] + x[3], near = x[0] - x[2],
                        far = (x[1] - x[3]).times_i();
        work.out[0] = even + odd, work.out[2 * work.out_stride] = even - odd;
        work.out[quarter] = near + far, work.out[three_quarters] = near - far;
      } else {
        odd_butterfly(radix, x, waves, work.out, work.out_stride);
      }
    }
  }

  // Opposite legs share their cosines and sines.
  INGOT_INLINE static void odd_butterfly(int radix, Column<T>* x, const Complex<T>* waves, Column<T>* out,
                                         i64 stride) {
    Column<T> total = x[0];
    for (int leg = 1; leg <= radix / 2; ++leg) {
      const Column<T> sum = x[leg] + x[radix - leg];
      x[radix - leg] = x[leg] - x[radix - leg], x[leg] = sum;
      total = total + sum;
    }
    out[0] = total;
    for (int result = 1; result <= radix / 2; ++result) {
      Column<T> even = x[0], odd{};
      for (int leg = 1, angle = result; leg <= radix / 2; ++leg) {
        const auto [cosine, sine] = in_all_lanes(waves[angle]);
        even = {fma(x[leg].real, cosine, even.real), fma(x[leg].imaginary, cosine, even.imaginary)};
        odd = {fma(x[radix - leg].real, sine, odd.real), fma(x[radix - leg].imaginary, sine, odd.imaginary)};
        angle += angle + result < radix ? result : result - radix;
      }
      out[result * stride] = even + odd.times_i();
      out[(radix - result) * stride] = even - odd.times_i();
    }
  }

  i64 length_;
  int sign_;
  const Complex<T>* roots_;
  i64 step_;
  int radices_[40] = {};  // Outermost first.
};

}  // namespace fourier
}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
