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

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
