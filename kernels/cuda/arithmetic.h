// The exact operations of the expression language, with the same results as on the CPU.
#pragma once

#include "kernels/cuda/ptx.h"
#include "kernels/float8.h"

namespace ingot::cuda {

template <class T>
constexpr bool is_real = is_same<T, f32> || is_same<T, f64>;
template <class T>
constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T>
constexpr bool is_float8 = is_same<T, f8e4m3> || is_same<T, f8e5m2> || is_same<T, f8e8m0>;
template <class T>
constexpr bool is_narrow_float = is_half<T> || is_float8<T>;
template <class T>
constexpr bool is_signed = T(-1) < T(0);

template <class T>
INGOT_INLINE bool eq(T a, T b) {
  return a == b;
}
template <class T>
INGOT_INLINE bool ne(T a, T b) {
  return a != b;
}
template <class T>
INGOT_INLINE bool lt(T a, T b) {
  return a < b;
}
template <class T>
INGOT_INLINE bool le(T a, T b) {
  return a <= b;
}
template <class T>
INGOT_INLINE T select(bool condition, T a, T b) {
  return condition ? a : b;
}
INGOT_INLINE bool both(bool a, bool b) { return a && b; }
INGOT_INLINE bool either(bool a, bool b) { return a || b; }
INGOT_INLINE bool differ(bool a, bool b) { return a != b; }
INGOT_INLINE bool negate(bool a) { return !a; }

// Conversions.

template <class T, class From>
INGOT_INLINE T bit_cast(From x) {
  return __builtin_bit_cast(T, x);
}

// The GPU saturates, so no float is undefined. Narrow types wrap from a wider one, as in eager.
template <class T, class From>
INGOT_INLINE T convert(From x) {
  if constexpr (is_real<From> && !is_real<T> && (sizeof(T) < 4 || is_same<T, u32>)) {
    return static_cast<T>(static_cast<i64>(x));
  } else {
    return static_cast<T>(x);
  }
}

template <class T>
INGOT_INLINE T from_bool(bool x) {
  return x;
}
template <class Narrow>
INGOT_INLINE f32 from_bits(u16 bits) {
  if constexpr (is_float8<Narrow>) {
    return from_float8<Narrow, f32, u32>(bits);
  } else {
    return unpack_half<Narrow>(bits, 0);
  }
}

// Rounds two values to a pair of narrow floats.
template <class Narrow>
INGOT_INLINE u32 pack_pair(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 890
  if constexpr (is_same<Narrow, f8e4m3>) return pack_e4m3(low, high);
#endif
  if constexpr (is_float8<Narrow>) {
    return to_float8<Narrow, u32>(low) | to_float8<Narrow, u32>(high) << 8;
  } else {
    return pack_halves<Narrow>(low, high);
  }
}

template <class Narrow>
INGOT_INLINE decltype(Narrow::bits) to_bits(f32 x) {
  return pack_pair<Narrow>(x, 0);
}

// The lower half of the pair is zero, so for bf16 the pair is already the f32.
template <class Narrow>
INGOT_INLINE f32 round_to(f32 x) {
  return is_same<Narrow, bf16> ? __uint_as_float(pack_halves<bf16>(0, x))
                               : from_bits<Narrow>(to_bits<Narrow>(x));
}

// NVRTC assumes that signed integers never overflow, and has no option against that. Unsigned ones wrap.

template <class T>
INGOT_INLINE auto wrapping(T x) {
  if constexpr (is_real<T>) {
    return x;
  } else if constexpr (sizeof(T) == sizeof(u64)) {
    return static_cast<u64>(x);
  } else {
    return static_cast<u32>(x);
  }
}

template <class T>
INGOT_INLINE T add(T a, T b) {
  return static_cast<T>(wrapping(a) + wrapping(b));
}
template <class T>
INGOT_INLINE T sub(T a, T b) {
  return static_cast<T>(wrapping(a) - wrapping(b));
}
template <class T>
INGOT_INLINE T mul(T a, T b) {
  return static_cast<T>(wrapping(a) * wrapping(b));
}
template <class T>
INGOT_INLINE T neg(T x) {
  return static_cast<T>(-wrapping(x));
}

// Division. Integers do not trap on a GPU, but the compiler must not see a divisor that would.

template <class T>
INGOT_INLINE T harmless_divisor(T b) {
  return b == 0 || (is_signed<T> && b == T(-1)) ? T(1) : b;
}

template <class T>
INGOT_INLINE T div(T a, T b) {
  if constexpr (is_real<T>) {
    return a / b;
  } else {
    return is_signed<T> && b == T(-1) ? neg(a) : T(a / harmless_divisor(b));
  }
}

template <class T>
INGOT_INLINE T rem(T a, T b) {
  if constexpr (is_real<T>) {
    return ::fmod(a, b);
  } else {
    return a % harmless_divisor(b);
  }
}

// Whether truncation, which left `remainder`, rounded the quotient up.
template <class T>
INGOT_INLINE bool was_rounded_up(T remainder, T b) {
  return b < 0 ? remainder > 0 : remainder < 0;
}

template <class T>
INGOT_INLINE T floor_div(T a, T b) {
  return div(a, b) - was_rounded_up(rem(a, b), b);
}

template <class T>
INGOT_INLINE T mod(T a, T b) {
  return rem(a, b) + (was_rounded_up(rem(a, b), b) ? b : 0);
}

template <class T>
INGOT_INLINE T euclid(T a, T b) {
  while (a != 0) {
    const T rest = rem(b, a);
    b = a;
    a = rest;
  }
  return b;
}

// The rest. NaN wins a minimum or maximum.

template <class T>
INGOT_INLINE T min(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
INGOT_INLINE T max(T a, T b) {
  return a > b || a != a ? a : b;
}
INGOT_INLINE f32 min(f32 a, f32 b) { return min_or_nan(a, b); }
INGOT_INLINE f32 max(f32 a, f32 b) { return max_or_nan(a, b); }

template <class T>
INGOT_INLINE T abs(T x) {
  if constexpr (is_real<T>) {
    return ::fabs(x);
  } else {
    return x < 0 ? neg(x) : x;
  }
}

// Dividing 64 bits takes several times as long.
template <class T>
INGOT_INLINE T gcd(T a, T b) {
  a = abs(a), b = abs(b);
  return static_cast<u64>(a | b) >> 32 == 0 ? static_cast<T>(euclid<u32>(a, b)) : euclid(a, b);
}

template <class T>
INGOT_INLINE T fma(T a, T b, T c) {
  if constexpr (is_real<T>) {
    return ::fma(a, b, c);
  } else {
    return add(mul(a, b), c);
  }
}

template <class T>
INGOT_INLINE T shift_left(T a, T count) {
  return a << (count & (8 * sizeof(T) - 1));
}
template <class T>
INGOT_INLINE T shift_right(T a, T count) {
  return a >> (count & (8 * sizeof(T) - 1));
}

struct Sum {
  template <class T>
  INGOT_INLINE static T combine(T a, T b) {
    return add(a, b);
  }
};
struct Product {
  template <class T>
  INGOT_INLINE static T combine(T a, T b) {
    return mul(a, b);
  }
};
struct Min {
  template <class T>
  INGOT_INLINE static T combine(T a, T b) {
    return min(a, b);
  }
};
struct Max {
  template <class T>
  INGOT_INLINE static T combine(T a, T b) {
    return max(a, b);
  }
};

}  // namespace ingot::cuda
