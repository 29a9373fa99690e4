// The vector, mask and span types, whose width is the CPU level's.
#pragma once

#include "kernels/types.h"

// Vectors wider than a register only cross calls inside one object, so their ABI does not matter.
#pragma clang diagnostic ignored "-Wpsabi"

#define INGOT_INLINE [[gnu::always_inline]] inline

// Lists `f(lane)` for every lane, for initialisers and shuffles.
#define INGOT_EIGHT_LANES(f, first)                                                           \
  f((first)), f((first) + 1), f((first) + 2), f((first) + 3), f((first) + 4), f((first) + 5), \
      f((first) + 6), f((first) + 7)
#ifdef __AVX512F__
#define INGOT_LANES(f) INGOT_EIGHT_LANES(f, 0), INGOT_EIGHT_LANES(f, 8)
#else
#define INGOT_LANES(f) INGOT_EIGHT_LANES(f, 0)
#endif

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

#ifdef __AVX512F__
constexpr int lanes = 16;
#else
constexpr int lanes = 8;
#endif

template <class T, int count>
using Lanes = T __attribute__((ext_vector_type(count)));
template <class T>
using Vec = T __attribute__((ext_vector_type(lanes)));

// The vector of bool.
struct Mask {
  Vec<i32> bits;  // 0 or -1.
};

// Which lanes are live: all, or the first `count`, with 0 < count < lanes.
struct Full {};
struct Tail {
  i64 count;
};

// Most functions are written once for a `V` that is a scalar or a vector.
template <class V>
struct Shape {
  using Element = V;
  template <class T>
  using With = T;
};
template <class E>
struct Shape<Vec<E>> {
  using Element = E;
  template <class T>
  using With = Vec<T>;
};
template <class V>
using Element = typename Shape<V>::Element;
template <class T, class V>
using Like = typename Shape<V>::template With<T>;  // A scalar or vector of T, as V is.

template <class V>
constexpr bool is_vector = !__is_same(V, Element<V>);
template <class V>
constexpr bool is_real = __is_floating_point(Element<V>);

template <int bytes>
using SignedOfSize = __type_pack_element<__builtin_ctz(bytes), i8, i16, i32, i64>;
template <int bytes>
using UnsignedOfSize = __type_pack_element<__builtin_ctz(bytes), u8, u16, u32, u64>;

template <class T>
INGOT_INLINE Vec<T> splat(T value) {
  return value;
}
INGOT_INLINE Mask splat(bool value) { return {splat(-static_cast<i32>(value))}; }

INGOT_INLINE Vec<i64> lane_index() { return Vec<i64>{INGOT_LANES()}; }

INGOT_INLINE Mask live(Full /*span*/) { return splat(true); }
INGOT_INLINE Mask live(Tail span) { return {Vec<i32>{INGOT_LANES()} < static_cast<i32>(span.count)}; }

// The bool or Mask for what a built-in comparison gives.
INGOT_INLINE bool truth(bool compared) { return compared; }
template <class T>
INGOT_INLINE Mask truth(Vec<T> compared) {
  return {__builtin_convertvector(compared, Vec<i32>)};
}

// Bit i is lane i.
INGOT_INLINE u32 lane_bits(Mask mask) {
  using Packed = __type_pack_element<lanes / 16, u8, u16>;
  return __builtin_bit_cast(Packed, __builtin_convertvector(mask.bits < 0, Lanes<bool, lanes>));
}
#ifdef __aarch64__  // NEON has no one instruction for lane_bits.
INGOT_INLINE bool any(Mask mask) { return __builtin_reduce_min(mask.bits) < 0; }
INGOT_INLINE bool all(Mask mask) { return __builtin_reduce_max(mask.bits) < 0; }
#else
INGOT_INLINE bool any(Mask mask) { return lane_bits(mask) != 0; }
INGOT_INLINE bool all(Mask mask) { return lane_bits(mask) == (1U << lanes) - 1; }
#endif

// `lanes` if there is none.
INGOT_INLINE int first_true(Mask mask) { return __builtin_ctz(lane_bits(mask) | 1U << lanes); }

INGOT_INLINE bool both(bool a, bool b) { return a && b; }
INGOT_INLINE bool either(bool a, bool b) { return a || b; }
INGOT_INLINE bool differ(bool a, bool b) { return a != b; }
INGOT_INLINE bool negate(bool a) { return !a; }
INGOT_INLINE Mask both(Mask a, Mask b) { return {a.bits & b.bits}; }
INGOT_INLINE Mask either(Mask a, Mask b) { return {a.bits | b.bits}; }
INGOT_INLINE Mask differ(Mask a, Mask b) { return {a.bits ^ b.bits}; }
INGOT_INLINE Mask negate(Mask a) { return {~a.bits}; }

template <class V>
INGOT_INLINE V select(bool condition, V a, V b) {
  return condition ? a : b;
}
template <class T>
INGOT_INLINE Vec<T> select(Mask condition, Vec<T> a, Vec<T> b) {
  return __builtin_convertvector(condition.bits, Vec<SignedOfSize<sizeof(T)>>) < 0 ? a : b;
}
INGOT_INLINE Mask select(Mask condition, Mask a, Mask b) { return {select(condition, a.bits, b.bits)}; }

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
