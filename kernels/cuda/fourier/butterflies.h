// Short transforms in one thread's registers.
#pragma once

#include "kernels/cuda/arithmetic.h"

namespace ingot::cuda {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T real, imaginary;

  INGOT_INLINE Complex operator+(Complex z) const { return {real + z.real, imaginary + z.imaginary}; }
  INGOT_INLINE Complex operator-(Complex z) const { return {real - z.real, imaginary - z.imaginary}; }
  INGOT_INLINE Complex operator*(Complex z) const {
    return {fma(real, z.real, -imaginary * z.imaginary), fma(real, z.imaginary, imaginary * z.real)};
  }
  INGOT_INLINE Complex plus(Complex z, T times) const {
    return {fma(z.real, times, real), fma(z.imaginary, times, imaginary)};
  }
  INGOT_INLINE Complex conjugate() const { return {real, -imaginary}; }
  INGOT_INLINE Complex times_i() const { return {-imaginary, real}; }
};

// The roots of unity, by Taylor's series about the nearest quarter turn.
template <class T, int count>
struct UnitRoots {
  T cosines[count] = {}, sines[count] = {};

  constexpr UnitRoots() {
    constexpr f64 quarter_turn = 1.5707963267948966;
    for (int k = 0; k < count; ++k) {
      const int quarters = (8 * k + count) / (2 * count);
      const f64 rest = (4 * k - quarters * count) * quarter_turn / count;
      f64 along = 1, across = 1;
      for (int power = 20; power > 0; power -= 2) {
        along = 1 - along * rest * rest / (power * (power - 1));
        across = 1 - across * rest * rest / (power * (power + 1));
      }
      const f64 around[] = {along, -across * rest, -along, across * rest};
      cosines[k] = static_cast<T>(around[quarters % 4]);
      sines[k] = static_cast<T>(around[(quarters + 3) % 4]);
    }
  }
};

constexpr int first_factor_of(int radix) {
  if (radix > 4 && radix % 4 == 0) return 4;
  int factor = 2;
  while (radix % factor != 0) ++factor;
  return factor;
}

// Opposite legs share their cosines and sines.
template <int sign, class T, int radix>
INGOT_INLINE void odd_butterfly(Complex<T> (&x)[radix]) {
  constexpr UnitRoots<T, radix> roots;
  constexpr int half = radix / 2;
  const Complex<T> first = x[0];
  Complex<T> sums[half], differences[half];
#pragma unroll
  for (int leg = 1; leg <= half; ++leg) {
    sums[leg - 1] = x[leg] + x[radix - leg], differences[leg - 1] = x[leg] - x[radix - leg];
    x[0] = x[0] + sums[leg - 1];
  }
#pragma unroll
  for (int result = 1; result <= half; ++result) {
    Complex<T> even = first, odd = {};
#pragma unroll
    for (int leg = 1; leg <= half; ++leg) {
      even = even.plus(sums[leg - 1], roots.cosines[leg * result % radix]);
      odd = odd.plus(differences[leg - 1], sign * roots.sines[leg * result % radix]);
    }
    x[result] = even + odd.times_i(), x[radix - result] = even - odd.times_i();
  }
}

// `z`, turned by `steps` / count of a circle.
template <int sign, int count, class T>
INGOT_INLINE Complex<T> turned(Complex<T> z, int steps) {
  constexpr UnitRoots<T, count> roots;
  if (steps == 0) return z;
  if (4 * steps == count) return {-sign * z.imaginary, sign * z.real};
  return z * Complex<T>{roots.cosines[steps], sign * roots.sines[steps]};
}

template <int sign, class T, int radix>
INGOT_INLINE void butterfly(Complex<T> (&x)[radix]) {
  constexpr int first = first_factor_of(radix), second = radix / first;
  if constexpr (radix == 2) {
    const Complex<T> sum = x[0] + x[1];
    x[1] = x[0] - x[1], x[0] = sum;
  } else if constexpr (second == 1) {
    odd_butterfly<sign>(x);
  } else {
    Complex<T> rows[first][second];
#pragma unroll
    for (int column = 0; column < second; ++column) {
      Complex<T> legs[first];
#pragma unroll
      for (int row = 0; row < first; ++row) legs[row] = x[row * second + column];
      butterfly<sign>(legs);
#pragma unroll
      for (int row = 0; row < first; ++row) rows[row][column] = turned<sign, radix>(legs[row], row * column);
    }
#pragma unroll
    for (int row = 0; row < first; ++row) {
      butterfly<sign>(rows[row]);
#pragma unroll
      for (int column = 0; column < second; ++column) x[column * first + row] = rows[row][column];
    }
  }
}

}  // namespace ingot::cuda
