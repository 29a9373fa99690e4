// Moves up to `lanes` sequences between memory, where the two parts are neighbours, and the lanes.
#pragma once

#include "kernels/cpu/library/fourier/roots.h"
#include "kernels/cpu/transpose.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace fourier {

// `width` neighbours.
template <class T>
INGOT_INLINE Column<T> load_across(const Complex<T>* from, i64 width = lanes) {
  const Vec<T> low = load_up_to(&from->real, 2 * width),
               high = load_up_to(&from->real + lanes, 2 * width - lanes);
#define INGOT_EVEN(lane) (2 * (lane))
#define INGOT_ODD(lane) (2 * (lane) + 1)
  return {__builtin_shufflevector(low, high, INGOT_LANES(INGOT_EVEN)),
          __builtin_shufflevector(low, high, INGOT_LANES(INGOT_ODD))};
#undef INGOT_EVEN
#undef INGOT_ODD
}

template <class T>
INGOT_INLINE void store_across(Complex<T>* to, Column<T> z, i64 width = lanes) {
  if (width == lanes)
    store_interleaved(&to->real, Full{}, z.real, z.imaginary);
  else
    store_interleaved(&to->real, Tail{width}, z.real, z.imaginary);
}

template <class T>
INGOT_INLINE Column<T> reversed(Column<T> z) {
#define INGOT_MIRRORED(lane) (lanes - 1 - (lane))
  return {__builtin_shufflevector(z.real, z.real, INGOT_LANES(INGOT_MIRRORED)),
          __builtin_shufflevector(z.imaginary, z.imaginary, INGOT_LANES(INGOT_MIRRORED))};
#undef INGOT_MIRRORED
}

// `width` sequences that are neighbours, and whose elements are `stride` apart.
template <class T>
void load_columns(const Complex<T>* from, i64 stride, i64 width, i64 length, Column<T>* to) {
  for (i64 i = 0; i < length; ++i) to[i] = load_across(from + i * stride, width);
}

template <class T>
void store_columns(Complex<T>* to, i64 stride, i64 width, i64 length, const Column<T>* from) {
  for (i64 i = 0; i < length; ++i) store_across(to + i * stride, from[i], width);
}

// `width` sequences that follow each other. The columns have room for whole tiles.
template <class T>
void load_rows(const Complex<T>* from, i64 width, i64 length, Column<T>* to) {
  for (i64 first = 0; first < 2 * length; first += lanes) {
    const T* const corner = &from->real + first;
    Vec<T> tile[lanes];
    if (width == lanes && first + lanes <= 2 * length) {
      for (int row = 0; row < lanes; ++row) tile[row] = load_all(corner + row * 2 * length);
    } else {
#pragma unroll
      for (int row = 0; row < lanes; ++row)
        tile[row] = load_up_to(corner + row * 2 * length, row < width ? 2 * length - first : 0);
    }
    transpose_rows(tile);
    for (int i = 0; i < lanes / 2; ++i) to[first / 2 + i] = {tile[2 * i], tile[2 * i + 1]};
  }
}

template <class T>
void store_rows(Complex<T>* to, i64 width, i64 length, const Column<T>* from) {
  for (i64 first = 0; first < 2 * length; first += lanes) {
    T* const corner = &to->real + first;
    Vec<T> tile[lanes];
    for (int i = 0; i < lanes / 2; ++i)
      tile[2 * i] = from[first / 2 + i].real, tile[2 * i + 1] = from[first / 2 + i].imaginary;
    transpose_rows(tile);
#pragma unroll
    for (int row = 0; row < lanes; ++row) {
      if (row >= width) continue;
      if (first + lanes <= 2 * length)
        store_all(corner + row * 2 * length, tile[row]);
      else
        store_first(corner + row * 2 * length, tile[row], Tail{2 * length - first});
    }
  }
}

}  // namespace fourier
}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
