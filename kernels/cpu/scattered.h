// Vectors whose lanes are not neighbours in memory. Dead and masked lanes load as zero, and cannot fault.
#pragma once

#include "kernels/cpu/agreed_sizes.h"
#include "kernels/cpu/vector.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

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

// Whole vectors, shuffled. Without masked loads all lanes must be live, and the last vector ends at the last.
template <int stride, int part = stride - 1, class T>
INGOT_INLINE Vec<T> load_every(const T* from, Mask mask) {
  if constexpr (part < 0) {
    return {};
  } else {
    constexpr int first = part * lanes - (has_masked_loads<T> || part + 1 < stride ? 0 : stride - 1);
#define INGOT_READER(lane) ((first + (lane)) % stride == 0 ? (first + (lane)) / stride : lanes)
#define INGOT_SOURCE(lane) ((lane) * stride / lanes == part ? lanes + (lane) * stride - first : (lane))
    const Mask wanted{__builtin_shufflevector(mask.bits, Vec<i32>{}, INGOT_LANES(INGOT_READER))};
    const Vec<T> some = has_masked_loads<T> ? load_some(from + first, wanted) : load_all(from + first);
    return __builtin_shufflevector(load_every<stride, part - 1>(from, mask), some, INGOT_LANES(INGOT_SOURCE));
#undef INGOT_READER
#undef INGOT_SOURCE
  }
}

template <class T>
INGOT_INLINE Vector<T> load_strided(const T* from, i64 stride, Mask mask) {
  if (stride == 0 && is_known(stride)) return select(mask, splat(read(from, any(mask))), Vector<T>{});
  if (stride == -1 && has_masked_loads<T>) return Storage<T>::decode(load_reversed(raw(from), mask));
  if (has_masked_loads<T> || all(mask)) {
    static_assert(longest_shuffled_stride == 4);
    if (stride == 2) return Storage<T>::decode(load_every<2>(raw(from), mask));
    if (stride == 3 && is_known(stride)) return Storage<T>::decode(load_every<3>(raw(from), mask));
    if (stride == 4 && is_known(stride)) return Storage<T>::decode(load_every<4>(raw(from), mask));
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

// Vector number `part` of the sequence that takes a lane from each of `count` vectors in turn.
template <int part, int count, int source = count - 1, class T>
INGOT_INLINE Vec<T> interleaved_part(const Vec<T> (&values)[count]) {
  if constexpr (source < 0) {
    return {};
  } else {
#define INGOT_SOURCE(lane) \
  ((part * lanes + (lane)) % count == source ? lanes + (part * lanes + (lane)) / count : (lane))
    return __builtin_shufflevector(interleaved_part<part, count, source - 1>(values), values[source],
                                   INGOT_LANES(INGOT_SOURCE));
#undef INGOT_SOURCE
  }
}

template <int count, int part = 0, class T>
INGOT_INLINE void store_parts(T* to, const Vec<T> (&values)[count], i64 length) {
  if constexpr (part < count) {
    const Vec<T> some = interleaved_part<part>(values);
    if (length >= lanes) {
      store_all(to, some);
      store_parts<count, part + 1>(to + lanes, values, length - lanes);
    } else if (length > 0) {
      store_first(to, some, Tail{length});
    }
  }
}

// Lane i of value j goes to to[i * count + j].
template <class T, class Span, class... Values>
INGOT_INLINE void store_interleaved(T* to, Span span, Values... values) {
  constexpr int count = sizeof...(values);
  const Vec<Raw<T>> encoded[] = {Storage<T>::encode(values)...};
  if constexpr (__is_same(Span, Full)) {
    store_parts(raw(to), encoded, i64{count} * lanes);
  } else {
    store_parts(raw(to), encoded, count * span.count);
  }
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
