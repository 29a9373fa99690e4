// Complex numbers, alone or one in each lane, and the roots of unity.
#pragma once

#include "kernels/cpu/double_precision.h"
#include "kernels/cpu/library/blocks.h"
#include "kernels/cpu/scattered.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace fourier {

template <class V>
struct Complex {
  V real, imaginary;

  INGOT_INLINE Complex operator+(Complex other) const {
    return {real + other.real, imaginary + other.imaginary};
  }
  INGOT_INLINE Complex operator-(Complex other) const {
    return {real - other.real, imaginary - other.imaginary};
  }
  INGOT_INLINE Complex operator*(Complex other) const {
    return {fma(real, other.real, -imaginary * other.imaginary),
            fma(real, other.imaginary, imaginary * other.real)};
  }
  [[nodiscard]] INGOT_INLINE Complex conjugate() const { return {real, -imaginary}; }
  [[nodiscard]] INGOT_INLINE Complex times_i() const { return {-imaginary, real}; }
};

// One element of each of `lanes` sequences.
template <class T>
using Column = Complex<Vec<T>>;

template <class T>
INGOT_INLINE Column<T> in_all_lanes(Complex<T> z) {
  return {splat(z.real), splat(z.imaginary)};
}

// Each root is the product of a coarse and a fine one, so few sines are needed.
class Circle {
 public:
  static i64 bytes_for(i64 length) { return 2 * table_size(length) * i64{sizeof(Complex<f64>)}; }

  Circle(i64 length, int sign, char* memory)
      : bits_(fine_bits(length)),
        fine_(reinterpret_cast<Complex<f64>*>(memory)),
        coarse_(fine_ + table_size(length)) {
    for (i64 first = 0; first < table_size(length); first += lanes) {
      fill(fine_ + first, first + lane_index(), length, sign);
      fill(coarse_ + first, (first + lane_index()) << bits_, length, sign);
    }
  }

  // At `steps` / length of a turn, for `steps` below the length.
  template <class T>
  [[nodiscard]] INGOT_INLINE Complex<T> at(i64 steps) const {
    const Complex<f64> root = coarse_[steps >> bits_] * fine_[steps & ((i64{1} << bits_) - 1)];
    return {static_cast<T>(root.real), static_cast<T>(root.imaginary)};
  }

 private:
  static int fine_bits(i64 length) { return (65 - __builtin_clzll(length)) / 2; }
  static i64 table_size(i64 length) { return round_up(i64{1} << fine_bits(length), lanes); }

  // Whole quarter turns are taken out first, so they are exact.
  static void fill(Complex<f64>* to, Vec<i64> steps, i64 length, int sign) {
    constexpr f64 quarter_turn = 1.5707963267948966;
    const Doubles quarters = 4 * convert<f64>(steps), whole = splat(static_cast<f64>(length));
    const Doubles nearest = round(quarters / whole),
                  rest = (quarters - nearest * whole) / whole * quarter_turn;
    const Vec<i64> quadrant = convert<i64>(nearest);
    const Doubles along = cos(rest), across = sin(rest);
    const Doubles real = (quadrant & 1) == 0 ? along : -across,
                  imaginary = (quadrant & 1) == 0 ? across : along;
    const Doubles side = (quadrant & 2) == 0 ? splat(1.0) : splat(-1.0);
    store_interleaved(&to->real, Full{}, real * side, imaginary * side * sign);
  }

  int bits_;
  Complex<f64>*fine_, *coarse_;
};

// Turns elements k and half - k of the transform of a real sequence taken as `half` complex numbers into
// those of its own transform, or back. `turn` is the k-th root times i * scale, negated on the way there.
template <class V>
INGOT_INLINE void untangle(Complex<V>& low, Complex<V>& high, Complex<V> turn, V scale) {
  const Complex<V> sum = low + high.conjugate(), even{sum.real * scale, sum.imaginary * scale};
  const Complex<V> odd = (low - high.conjugate()) * turn;
  low = even + odd;
  high = (even - odd).conjugate();
}

}  // namespace fourier
}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
