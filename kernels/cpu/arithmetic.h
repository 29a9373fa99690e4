// The exact operations of the expression language, on scalars and vectors. None traps or is undefined.
#pragma once

#include "kernels/cpu/lanes.h"
#include "kernels/float8.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// Comparisons.

template <class V>
INGOT_INLINE auto eq(V a, V b) {
  return truth(a == b);
}
template <class V>
INGOT_INLINE auto ne(V a, V b) {
  return truth(a != b);
}
template <class V>
INGOT_INLINE auto lt(V a, V b) {
  return truth(a < b);
}
template <class V>
INGOT_INLINE auto le(V a, V b) {
  return truth(a <= b);
}
INGOT_INLINE Mask eq(Mask a, Mask b) { return negate(differ(a, b)); }
INGOT_INLINE Mask ne(Mask a, Mask b) { return differ(a, b); }
INGOT_INLINE Mask lt(Mask a, Mask b) { return both(negate(a), b); }
INGOT_INLINE Mask le(Mask a, Mask b) { return either(negate(a), b); }

// Conversions.

template <class T, class V>
INGOT_INLINE Like<T, V> bit_cast(V x) {
  return __builtin_bit_cast(Like<T, V>, x);
}

// C's cast, which is undefined for a float that the integer type cannot hold.
template <class T, class V>
INGOT_INLINE Like<T, V> plain_cast(V x) {
  if constexpr (is_vector<V>) {
    return __builtin_convertvector(x, Vec<T>);
  } else {
    return static_cast<T>(x);
  }
}

// The lowest integer wraps to itself.
template <class V>
INGOT_INLINE V negated(V x) {
  return plain_cast<Element<V>>(-plain_cast<UnsignedOfSize<sizeof(Element<V>)>>(x));
}

template <class V>
INGOT_INLINE V abs(V x) {
  if constexpr (is_real<V>) {
    return __builtin_elementwise_abs(x);
  } else {
    return x < V(0) ? negated(x) : x;
  }
}

// As x86 truncates to i32 or i64: NaN and values out of range give the lowest integer.
template <class T, class V>
INGOT_INLINE Like<T, V> truncate_to(V x) {
  if constexpr (__is_same(V, Vec<f32>) && __is_same(T, i32)) {
#ifdef __AVX512F__
    constexpr int current_rounding = 4;
    return __builtin_ia32_cvttps2dq512_mask(x, Vec<i32>{}, u16{0xffff}, current_rounding);
#elif defined(__AVX2__)
    return __builtin_ia32_cvttps2dq256(x);
#endif
  }
  constexpr Element<V> limit = sizeof(T) == 4 ? 0x1p31 : 0x1p63;
  return plain_cast<T>(abs(x) < limit ? x : V(-limit));
}

template <class T, class V>
INGOT_INLINE Like<T, V> convert(V x) {
  if constexpr (!is_real<V> || is_real<T>) {
    return plain_cast<T>(x);
  } else if constexpr (__is_same(T, u64)) {
    const V half = Element<V>(0x1p63);
    const auto low = plain_cast<u64>(truncate_to<i64>(x < half ? x : x - half));
    return select(lt(x, half), low, low ^ (u64{1} << 63));
  } else if constexpr (sizeof(T) == 8 || __is_same(T, u32) || (__is_same(T, u8) && sizeof(Element<V>) == 8)) {
    return plain_cast<T>(truncate_to<i64>(x));
  } else {
    return plain_cast<T>(truncate_to<i32>(x));
  }
}

template <class T>
INGOT_INLINE T from_bool(bool x) {
  return x;
}
template <class T>
INGOT_INLINE Vec<T> from_bool(Mask x) {
  return select(x, Vec<T>(1), Vec<T>(0));
}

// The f32 that the bits of a narrow float stand for.
template <class Narrow, class V>
INGOT_INLINE Like<f32, V> from_bits(V bits) {
  if constexpr (sizeof(Narrow) == 1) {
    return from_float8<Narrow, Like<f32, V>>(plain_cast<u32>(bits));
  } else if constexpr (__is_same(Narrow, f16)) {
    return plain_cast<f32>(bit_cast<_Float16>(bits));
  } else {
    return bit_cast<f32>(plain_cast<u32>(bits) << 16);
  }
}

// The upper half holds the nearest bf16.
template <class V>
INGOT_INLINE Like<u32, V> bf16_rounding(V x) {
  const auto bits = bit_cast<u32>(x);
  return select(eq(x, x), bits + 0x7fffU + (bits >> 16 & 1U), Like<u32, V>(0x7fc00000U));
}

// The bits of the narrow float nearest to an f32, with ties to even.
template <class Narrow, class V>
INGOT_INLINE Like<UnsignedOfSize<sizeof(Narrow)>, V> to_bits(V x) {
  if constexpr (sizeof(Narrow) == 1) {
    return plain_cast<u8>(to_float8<Narrow, Like<u32, V>>(x));
  } else if constexpr (__is_same(Narrow, f16)) {
    return bit_cast<u16>(plain_cast<_Float16>(x));
  } else {
    return plain_cast<u16>(bf16_rounding(x) >> 16);
  }
}

template <class Narrow, class V>
INGOT_INLINE V round_to(V x) {
  if constexpr (!__is_same(Narrow, bf16)) {
    return from_bits<Narrow>(to_bits<Narrow>(x));
  } else {
    return bit_cast<f32>(bf16_rounding(x) & 0xffff0000U);
  }
}

template <class V>
INGOT_INLINE bool is_known(V x) {
  if constexpr (is_vector<V>) {
    const Element<V> first = x[0];
    return __builtin_constant_p(first);
  } else {
    return __builtin_constant_p(x);
  }
}

// Division. The remainder of floats is in math.h.

// Replaces the divisors that can trap by 1.
template <class V>
INGOT_INLINE V harmless_divisor(V b) {
  if constexpr (__is_signed(Element<V>)) b = b == V(-1) ? V(1) : b;
  return b == V(0) ? V(1) : b;
}

template <class T>
[[gnu::noinline]] static void divide_each(Vec<T>& a, const Vec<T>& b) {
  a /= b;
}

// Processors divide only floats in vectors. Where those hold both operands, rounding cannot carry a quotient
// up to the next whole number.
template <class V>
INGOT_INLINE V whole_quotient(V a, V b) {
  using T = Element<V>;
  if (is_known(b)) return V(a / b);
  if constexpr (!is_vector<V>) {
    return V(a / b);
  } else if constexpr (sizeof(T) <= 2) {
    return plain_cast<T>(plain_cast<i32>(plain_cast<f32>(a) / plain_cast<f32>(b)));
  } else if constexpr (sizeof(T) == 4) {
    return plain_cast<T>(plain_cast<f64>(a) / plain_cast<f64>(b));
  } else {
    constexpr f64 shifter = 0x1.8p52;  // Beside it, a number's bits are those of a float's fraction.
    constexpr u64 shifter_bits = __builtin_bit_cast(u64, shifter), offset = __is_signed(T) ? u64{1} << 50 : 0;
    const Vec<u64> top = bit_cast<u64>(a), bottom = bit_cast<u64>(b);
    if (any(ne(((top + offset) | (bottom + offset)) >> 51, Vec<u64>{}))) [[unlikely]] {
      divide_each(a, b);
      return a;
    }
    const Vec<f64> quotient =
        (bit_cast<f64>(top + shifter_bits) - shifter) / (bit_cast<f64>(bottom + shifter_bits) - shifter);
    return bit_cast<T>(bit_cast<u64>(__builtin_elementwise_trunc(quotient) + shifter) - shifter_bits);
  }
}

template <class V>
INGOT_INLINE V div(V a, V b) {
  if constexpr (is_real<V>) {
    return a / b;
  } else if constexpr (__is_signed(Element<V>)) {
    return b == V(-1) ? negated(a) : whole_quotient(a, harmless_divisor(b));
  } else {
    return whole_quotient(a, harmless_divisor(b));
  }
}

template <class V>
  requires(!is_real<V>)
INGOT_INLINE V rem(V a, V b) {
  b = harmless_divisor(b);
  return V(a - whole_quotient(a, b) * b);
}

// Whether truncation, which left `remainder`, rounded the quotient up.
template <class V>
INGOT_INLINE auto was_rounded_up(V remainder, V b) {
  return select(lt(b, V(0)), lt(V(0), remainder), lt(remainder, V(0)));
}

template <class V>
INGOT_INLINE V floor_div(V a, V b) {
  return V(div(a, b) - select(was_rounded_up(rem(a, b), b), V(1), V(0)));
}

template <class V>
INGOT_INLINE V mod(V a, V b) {
  const V remainder = rem(a, b);
  return V(remainder + select(was_rounded_up(remainder, b), b, V(0)));
}

template <class V>
INGOT_INLINE V gcd(V a, V b) {
  const auto goes_on = [](auto condition) {
    if constexpr (is_vector<V>) {
      return any(condition);
    } else {
      return condition;
    }
  };
  for (a = abs(a), b = abs(b); goes_on(ne(a, V(0)));) {
    const V rest = rem(b, a);
    b = select(eq(a, V(0)), b, a);
    a = rest;
  }
  return b;
}

// Minimum and maximum.

// One instruction each. A NaN in `x` passes, and `limit` must not be NaN.
template <class V>
INGOT_INLINE V at_most(V x, V limit) {
  return limit < x ? limit : x;
}
template <class V>
INGOT_INLINE V at_least(V x, V limit) {
  return limit > x ? limit : x;
}

template <class V>
INGOT_INLINE V with_nan_of(V x, V other) {
  if constexpr (!is_real<V>) {
    return x;
  } else if constexpr (is_vector<V>) {
    const auto is_nan = other != other;  // NOLINT(misc-redundant-expression): all ones are a NaN too.
    return __builtin_bit_cast(V, __builtin_bit_cast(decltype(is_nan), x) | is_nan);
  } else {
    return __builtin_isnan(other) ? other : x;
  }
}

// NaN wins. Beside a constant, the test for it folds away.
template <class V>
INGOT_INLINE V min(V a, V b) {
  return is_known(a) ? with_nan_of(at_most(b, a), a) : with_nan_of(at_most(a, b), b);
}
template <class V>
INGOT_INLINE V max(V a, V b) {
  return is_known(a) ? with_nan_of(at_least(b, a), a) : with_nan_of(at_least(a, b), b);
}
INGOT_INLINE Mask min(Mask a, Mask b) { return both(a, b); }
INGOT_INLINE Mask max(Mask a, Mask b) { return either(a, b); }

// The rest.

template <class V>
INGOT_INLINE V shift_left(V a, V count) {
  return V(a << (count & V(8 * sizeof(Element<V>) - 1)));
}
template <class V>
INGOT_INLINE V shift_right(V a, V count) {
  return V(a >> (count & V(8 * sizeof(Element<V>) - 1)));
}

template <class V>
INGOT_INLINE V fma(V a, V b, V c) {
  if constexpr (is_real<V>) {
    return __builtin_elementwise_fma(a, b, c);
  } else {
    return V(a * b + c);
  }
}

template <class V>
INGOT_INLINE V floor(V x) {
  return __builtin_elementwise_floor(x);
}
template <class V>
INGOT_INLINE V ceil(V x) {
  return __builtin_elementwise_ceil(x);
}
template <class V>
INGOT_INLINE V trunc(V x) {
  return __builtin_elementwise_trunc(x);
}
template <class V>
INGOT_INLINE V round(V x) {
  return __builtin_elementwise_roundeven(x);
}
template <class V>
INGOT_INLINE V sqrt(V x) {
  return __builtin_elementwise_sqrt(x);
}
template <class V>
INGOT_INLINE V copysign(V magnitude, V sign) {
  return __builtin_elementwise_copysign(magnitude, sign);
}

// Reductions.

struct Sum {
  template <class V>
  INGOT_INLINE static V combine(V a, V b) {
    return V(a + b);
  }
};
struct Product {
  template <class V>
  INGOT_INLINE static V combine(V a, V b) {
    return V(a * b);
  }
};
struct Min {
  template <class V>
  INGOT_INLINE static V combine(V a, V b) {
    return min(a, b);
  }
};
struct Max {
  template <class V>
  INGOT_INLINE static V combine(V a, V b) {
    return max(a, b);
  }
};

// Combines all lanes, pairwise.
template <class Reducer, int distance = lanes / 2, class T>
INGOT_INLINE T fold(Vec<T> x) {
  if constexpr (distance == 0) {
    return x[0];
  } else {
#define INGOT_PARTNER(lane) ((lane) ^ distance)
    const Vec<T> partners = __builtin_shufflevector(x, x, INGOT_LANES(INGOT_PARTNER));
#undef INGOT_PARTNER
    return fold<Reducer, distance / 2>(Reducer::combine(x, partners));
  }
}
template <class Reducer>
INGOT_INLINE bool fold(Mask x) {
  return Reducer::combine(false, true) ? any(x) : all(x);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
