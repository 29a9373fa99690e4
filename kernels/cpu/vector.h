// Vectors and their arithmetic, with their ways to and from memory. Dead and masked lanes never touch
// memory, and load as zero.
#pragma once

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/lanes.h"
#ifdef __aarch64__
#include "kernels/cpu/instructions/neon.h"
#else
#include "kernels/cpu/instructions/x86.h"
#endif

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// How an element of type T lies in memory (`Raw`), and what it is in a register (`Value`).
template <class T>
struct Storage {
  using Raw = T;
  using Value = T;
  using Vector = Vec<T>;
  template <class V>
  INGOT_INLINE static V decode(V raw) {
    return raw;
  }
  template <class V>
  INGOT_INLINE static V encode(V value) {
    return value;
  }
};

template <class T>
struct Storage<const T> : Storage<T> {};

template <class Narrow>
struct NarrowStorage {
  using Raw = UnsignedOfSize<sizeof(Narrow)>;
  using Value = f32;
  using Vector = Vec<f32>;
  template <class V>
  INGOT_INLINE static auto decode(V raw) {
    return from_bits<Narrow>(raw);
  }
  template <class V>
  INGOT_INLINE static auto encode(V value) {
    return to_bits<Narrow>(value);
  }
};
template <>
struct Storage<f16> : NarrowStorage<f16> {};
template <>
struct Storage<bf16> : NarrowStorage<bf16> {};
template <>
struct Storage<f8e4m3> : NarrowStorage<f8e4m3> {};
template <>
struct Storage<f8e5m2> : NarrowStorage<f8e5m2> {};
template <>
struct Storage<f8e8m0> : NarrowStorage<f8e8m0> {};

template <>
struct Storage<bool> {
  using Raw = u8;
  using Value = bool;
  using Vector = Mask;
  template <class V>
  INGOT_INLINE static auto decode(V raw) {
    return ne(plain_cast<i32>(raw), Like<i32, V>(0));
  }
  template <class V>
  INGOT_INLINE static auto encode(V value) {
    return from_bool<u8>(value);
  }
};

template <class T>
using Raw = typename Storage<T>::Raw;
template <class T>
using Value = typename Storage<T>::Value;
template <class T>
using Vector = typename Storage<T>::Vector;

template <class T>
INGOT_INLINE const Raw<T>* raw(const T* pointer) {
  return reinterpret_cast<const Raw<T>*>(pointer);
}
template <class T>
INGOT_INLINE Raw<T>* raw(T* pointer) {
  return reinterpret_cast<Raw<T>*>(pointer);
}

// Scalars. They are copied as bytes, because the arena holds different types in turn.

template <class T>
INGOT_INLINE Value<T> read(const T* from) {
  Raw<T> bits;
  __builtin_memcpy(&bits, from, sizeof bits);
  return Storage<T>::decode(bits);
}

template <class T>
INGOT_INLINE Value<T> read(const T* from, bool mask) {
  return mask ? read(from) : Value<T>(0);
}

template <class T>
INGOT_INLINE void write(T* to, Value<T> value) {
  const Raw<T> bits = Storage<T>::encode(value);
  __builtin_memcpy(to, &bits, sizeof bits);
}

// Consecutive elements.

template <class T>
INGOT_INLINE Vector<T> load(const T* from, Full /*span*/) {
  return Storage<T>::decode(load_all(raw(from)));
}

template <class T>
INGOT_INLINE Vector<T> load(const T* from, Tail span) {
  return Storage<T>::decode(load_some(raw(from), live(span)));
}

template <class T, class Span>
INGOT_INLINE Vector<T> load(const T* from, Span span, bool mask) {
  return mask ? load(from, span) : Vector<T>{};
}

template <class T, class Span>
INGOT_INLINE Vector<T> load(const T* from, Span span, Mask mask) {
  return Storage<T>::decode(load_some(raw(from), both(live(span), mask)));
}

template <class T>
INGOT_INLINE void store(T* to, Vector<T> value, Full /*span*/) {
  store_all(raw(to), Storage<T>::encode(value));
}

template <class T>
INGOT_INLINE void store(T* to, Vector<T> value, Tail span) {
  store_first(raw(to), Storage<T>::encode(value), span);
}

template <class T, class Span>
INGOT_INLINE void store(T* to, Vector<T> value, Span span, Mask mask) {
  store_some(raw(to), Storage<T>::encode(value), both(live(span), mask));
}

// Lane i of `even` goes to to[2 * i], and that of `odd` after it.
template <class T, class Span>
INGOT_INLINE void store_pairs(T* to, Vector<T> even, Vector<T> odd, Span span) {
  const Vec<Raw<T>> a = Storage<T>::encode(even), b = Storage<T>::encode(odd);
#define INGOT_LOW(lane) ((lane) / 2 + (lane) % 2 * lanes)
#define INGOT_HIGH(lane) (INGOT_LOW(lane) + lanes / 2)
  const Vec<Raw<T>> low = __builtin_shufflevector(a, b, INGOT_LANES(INGOT_LOW)),
                    high = __builtin_shufflevector(a, b, INGOT_LANES(INGOT_HIGH));
#undef INGOT_LOW
#undef INGOT_HIGH
  if constexpr (__is_same(Span, Full)) {
    store_all(raw(to), low);
    store_all(raw(to) + lanes, high);
  } else {
    const bool fills_low = 2 * span.count >= lanes;
    if (fills_low) store_all(raw(to), low);
    store_first(raw(to) + (fills_low ? lanes : 0), fills_low ? high : low, Tail{2 * span.count % lanes});
  }
}

// A store that bypasses the cache where it can. The thread calls finish_streams before another reads.
template <class T, class Span>
INGOT_INLINE void stream(T* to, Vector<T> value, Span span) {
  using Bits = Vec<Raw<T>>;
  if (__is_same(Span, Full) && reinterpret_cast<u64>(to) % sizeof(Bits) == 0) {
    __builtin_nontemporal_store(Storage<T>::encode(value), reinterpret_cast<Bits*>(to));
  } else {
    store(to, value, span);
  }
}

// Scattered elements.

// Plain loads match the gather instructions on AMD, and beat them on Intel since their microcode fix.
template <class T>
INGOT_INLINE Vector<T> gather(const T* from, Vec<i64> offsets, Mask mask) {
  static constexpr Raw<T> zero = 0;
  const Vec<i64> wanted = reinterpret_cast<i64>(from) + offsets * static_cast<i64>(sizeof(T));
  const Vec<i64> addresses = select(mask, wanted, splat(reinterpret_cast<i64>(&zero)));
#define INGOT_READ(lane) read(reinterpret_cast<const Raw<T>*>(addresses[lane]))
  return Storage<T>::decode(Vec<Raw<T>>{INGOT_LANES(INGOT_READ)});  // NOLINT(performance-no-int-to-ptr)
#undef INGOT_READ
}

template <class T>
INGOT_INLINE Vec<T> load_reversed(const T* from, Mask mask) {
#define INGOT_MIRRORED(lane) (lanes - 1 - (lane))
  const Vec<T> values = load_some(
      from - (lanes - 1), {__builtin_shufflevector(mask.bits, mask.bits, INGOT_LANES(INGOT_MIRRORED))});
  return __builtin_shufflevector(values, values, INGOT_LANES(INGOT_MIRRORED));
#undef INGOT_MIRRORED
}

template <class T>
INGOT_INLINE Vec<T> load_every_other(const T* from, Mask mask) {
#define INGOT_LOW(lane) ((lane) % 2 == 0 ? (lane) / 2 : lanes)
#define INGOT_HIGH(lane) ((lane) % 2 == 0 ? (lanes + (lane)) / 2 : lanes)
#define INGOT_EVEN(lane) (2 * (lane))
  const Vec<T> low =
      load_some(from, {__builtin_shufflevector(mask.bits, Vec<i32>{}, INGOT_LANES(INGOT_LOW))});
  const Vec<T> high =
      load_some(from + lanes, {__builtin_shufflevector(mask.bits, Vec<i32>{}, INGOT_LANES(INGOT_HIGH))});
  return __builtin_shufflevector(low, high, INGOT_LANES(INGOT_EVEN));
#undef INGOT_LOW
#undef INGOT_HIGH
#undef INGOT_EVEN
}

template <class T>
INGOT_INLINE Vector<T> load_strided(const T* from, i64 stride, Mask mask) {
  if constexpr (has_masked_loads<T>) {
    if (stride == -1) return Storage<T>::decode(load_reversed(raw(from), mask));
    if (stride == 2) return Storage<T>::decode(load_every_other(raw(from), mask));
  }
  if (!all(mask)) return gather(from, lane_index() * stride, mask);
#define INGOT_READ(lane) read(raw(from) + (lane) * stride)
  return Storage<T>::decode(Vec<Raw<T>>{INGOT_LANES(INGOT_READ)});
#undef INGOT_READ
}

// A vector in memory. Indexing a register by a variable would store all of it for each lane.
template <class T>
class LaneArray {
 public:
  INGOT_INLINE explicit LaneArray(Vec<T> x) { store_all(at_, x); }
  INGOT_INLINE explicit LaneArray(Mask x) : LaneArray(x.bits) {}

  // The lane of the lowest set bit.
  [[nodiscard]] INGOT_INLINE T first_of(u32 bits) const { return at_[__builtin_ctz(bits)]; }

 private:
  T at_[lanes];
};
LaneArray(Mask) -> LaneArray<i32>;

// Lanes are written in order, so the last of equal offsets wins.
template <class T>
INGOT_INLINE void scatter(T* to, Vec<i64> offsets, Vector<T> value, Mask mask) {
  const LaneArray places(offsets);
  const LaneArray<Raw<T>> encoded(Storage<T>::encode(value));
  for (u32 bits = lane_bits(mask); bits != 0; bits &= bits - 1)
    write(raw(to) + places.first_of(bits), encoded.first_of(bits));
}

template <class Reducer, class T>
INGOT_INLINE void scatter_combine(T* to, Vec<i64> offsets, Vector<T> value, Mask mask) {
  const LaneArray places(offsets);
  const LaneArray terms(value);
  for (u32 bits = lane_bits(mask); bits != 0; bits &= bits - 1) {
    T* element = to + places.first_of(bits);
    write(element, Reducer::combine(read(element), static_cast<Value<T>>(terms.first_of(bits))));
  }
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
