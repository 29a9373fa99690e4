// Loads and stores. A thread moves `lanes` consecutive elements at once, in vectors of up to 16 bytes.
#pragma once

#include "kernels/cuda/arithmetic.h"

namespace ingot::cuda {

template <bool condition, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};

// What an element is in a register.
template <class T>
using Value = typename Choice<is_narrow_float<T>, f32, T>::Type;

template <class T>
INGOT_INLINE Value<T> read(const T* from) {
  if constexpr (is_narrow_float<T>) {
    return from_bits<T>(from->bits);
  } else if constexpr (is_same<T, bool>) {
    return *reinterpret_cast<const u8*>(from) != 0;
  } else {
    return *from;
  }
}

template <class T>
INGOT_INLINE Value<T> read(const T* from, bool mask) {
  return mask ? read(from) : Value<T>(0);
}

template <class T>
INGOT_INLINE void write(T* to, Value<T> value) {
  if constexpr (is_narrow_float<T>) {
    to->bits = to_bits<T>(value);
  } else {
    *to = value;
  }
}

// Which lanes are live: all or none, or those whose bits are set.
struct Whole {
  bool is_live;
  INGOT_INLINE bool has(int /*lane*/) const { return is_live; }
  INGOT_INLINE bool has_all(int /*first*/, int /*end*/) const { return is_live; }
  INGOT_INLINE Whole where(bool mask) const { return {is_live && mask}; }
};
struct Part {
  u32 bits;
  INGOT_INLINE static u32 between(int first, int end) { return ~0U << first & ~(~0U << end); }
  INGOT_INLINE bool has(int lane) const { return (bits & 1U << lane) != 0; }
  INGOT_INLINE bool has_all(int first, int end) const { return (~bits & between(first, end)) == 0; }
  INGOT_INLINE Part where(bool mask) const { return {mask ? bits : 0}; }
};

// The lanes from `start` on that lie in [0, extent), given that some do.
template <int lanes>
INGOT_INLINE Part part_within(i64 start, i64 extent) {
  return {
      Part::between(start < 0 ? static_cast<int>(-start) % lanes : 0, min<i64>(extent - start, lanes) & 31)};
}

// Elements as they lie in memory, so that 16-bit floats take half a register until they are used.
template <class T, int lanes>
struct Pack {
  static constexpr int bytes = lanes * sizeof(T);
  static constexpr int vector_bytes = bytes < 16 ? bytes : 16;
  static constexpr int vector_lanes = vector_bytes / sizeof(T);
  static constexpr int per_word = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
  u32 words[(bytes + 3) / 4];

  INGOT_INLINE Value<T> operator[](int lane) const {
    if constexpr (is_half<T>) {
      return unpack_half<T>(words[lane / 2], lane % 2);
    } else if constexpr (is_float8<T>) {
      return from_bits<T>(words[lane / 4] >> lane % 4 * 8 & 0xff);
    } else if constexpr (sizeof(T) == 8) {
      return bit_cast<T>(words[2 * lane] | u64{words[2 * lane + 1]} << 32);
    } else if constexpr (sizeof(T) == 4) {
      return bit_cast<T>(words[lane]);
    } else {
      return static_cast<T>(words[lane / per_word] >> lane % per_word * 8 * sizeof(T) &
                            (1U << 8 * sizeof(T)) - 1);
    }
  }

  // A lane narrower than a word must hold zero.
  INGOT_INLINE void put(int lane, T element) {
    if constexpr (sizeof(T) == 8) {
      words[2 * lane] = bit_cast<u64>(element);
      words[2 * lane + 1] = bit_cast<u64>(element) >> 32;
    } else if constexpr (sizeof(T) == 4) {
      words[lane] = bit_cast<u32>(element);
    } else {
      words[lane / per_word] |= bit_cast<typename Choice<sizeof(T) == 2, u16, u8>::Type>(element)
                                << lane % per_word * 8 * sizeof(T);
    }
  }
};

template <int bytes>
INGOT_INLINE void load_vector(u32* to, const void* from) {
  if constexpr (bytes == 16) {
    const uint4 vector = *static_cast<const uint4*>(from);
    to[0] = vector.x, to[1] = vector.y, to[2] = vector.z, to[3] = vector.w;
  } else if constexpr (bytes == 8) {
    const uint2 vector = *static_cast<const uint2*>(from);
    to[0] = vector.x, to[1] = vector.y;
  } else {
    to[0] = *static_cast<
        const typename Choice<bytes == 4, u32, typename Choice<bytes == 2, u16, u8>::Type>::Type*>(from);
  }
}

// Only smaller vectors may go to shared memory.
template <int bytes>
INGOT_INLINE void store_vector(void* to, const u32* from) {
  if constexpr (bytes == 16) {
    store_global(to, from[0], from[1], from[2], from[3]);
  } else if constexpr (bytes == 8) {
    *static_cast<uint2*>(to) = {from[0], from[1]};
  } else {
    *static_cast<typename Choice<bytes == 4, u32, typename Choice<bytes == 2, u16, u8>::Type>::Type*>(to) =
        from[0];
  }
}

// Whether an address is known to be aligned to a vector, or is tested when the kernel runs.
enum Alignment : u8 { aligned, unaligned };

// Dead lanes are not read, and hold zero.
template <int lanes, Alignment alignment, class T, class Span>
INGOT_INLINE Pack<T, lanes> load(const T* from, Span span) {
  using P = Pack<T, lanes>;
  P pack{};
  if (span.has_all(0, lanes) &&
      (alignment == aligned || reinterpret_cast<u64>(from) % P::vector_bytes == 0)) {
#pragma unroll
    for (int lane = 0; lane < lanes; lane += P::vector_lanes)
      load_vector<P::vector_bytes>(pack.words + lane * sizeof(T) / 4, from + lane);
  } else if constexpr (alignment == unaligned || is_same<Span, Part>) {
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      if (span.has(lane)) pack.put(lane, from[lane]);
    }
  }
  return pack;
}

template <Alignment alignment, class T, int lanes, class Span>
INGOT_INLINE void store(T* to, const Value<T> (&values)[lanes], Span span) {
  using P = Pack<T, lanes>;
  if (lanes > 1 && span.has_all(0, lanes) &&
      (alignment == aligned || reinterpret_cast<u64>(to) % P::vector_bytes == 0)) {
    P pack{};
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      if constexpr (!is_narrow_float<T>) {
        pack.put(lane, values[lane]);
      } else if (lane % 2 == 1) {
        pack.words[lane / P::per_word] |= pack_pair<T>(values[lane - 1], values[lane])
                                          << lane % P::per_word / 2 * 16;
      }
    }
#pragma unroll
    for (int lane = 0; lane < lanes; lane += P::vector_lanes)
      store_vector<P::vector_bytes>(to + lane, pack.words + lane * sizeof(T) / 4);
  } else if constexpr (lanes == 1 || alignment == unaligned || is_same<Span, Part>) {
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      if (span.has(lane)) write(to + lane, values[lane]);
    }
  }
}

// Combines `value` into an element that other threads may combine into too.
template <class Reducer, class T>
INGOT_INLINE void combine_atomically(T* to, Value<T> value) {
  using Wide = unsigned long long;
  if constexpr (is_same<Reducer, Sum> && (is_real<T> || is_same<T, i32>)) {
    atomicAdd(to, value);
  } else if constexpr (is_same<Reducer, Sum> && sizeof(T) == 8) {
    atomicAdd(reinterpret_cast<Wide*>(to), static_cast<Wide>(value));
  } else {
    using Word = typename Choice<sizeof(T) == 8, Wide, u32>::Type;
    const u64 offset = reinterpret_cast<u64>(to) % sizeof(Word);
    Word* word = reinterpret_cast<Word*>(reinterpret_cast<char*>(to) - offset);
    Word seen = *word;
    if constexpr (is_same<Reducer, Sum> && (is_same<T, f16> || (is_same<T, bf16> && __CUDA_ARCH__ >= 900))) {
      // The other half gets -0, which changes no bits but a NaN's. It may lie past the tensor's end.
      const f32 other = unpack_half<T>(seen, offset == 0 ? 1 : 0);
      if (other == other)
        return add_halves_atomically<T>(
            word, offset == 0 ? pack_halves<T>(value, -0.0F) : pack_halves<T>(-0.0F, value));
    }
    for (Word expected = ~seen; seen != expected;) {
      expected = seen;
      T element;
      memcpy(&element, reinterpret_cast<const char*>(&expected) + offset, sizeof element);
      write(&element, Reducer::combine(read(&element), value));
      memcpy(reinterpret_cast<char*>(&seen) + offset, &element, sizeof element);
      // What loses to an earlier extreme loses to any later one.
      if ((is_same<Reducer, Min> || is_same<Reducer, Max>) && seen == expected) return;
      seen = atomicCAS(word, expected, seen);
    }
  }
}

}  // namespace ingot::cuda
