// Turns a run of a panel's codes into floats. A decoder's `at` gives a step's weights before their scale,
// unless it `applies_scale`.
#pragma once

#include "kernels/cpu/library/blocks.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

template <class T>
using PanelOf = Lanes<T, panel_width>;
using Panel = PanelOf<f32>;

template <class T>
INGOT_INLINE PanelOf<T> load_panel(const void* from, i64 line = 0) {
  PanelOf<T> value;
  __builtin_memcpy(&value, static_cast<const char*>(from) + line * sizeof value, sizeof value);
  return value;
}

template <class To, class From>
INGOT_INLINE PanelOf<To> converted(From x) {
  return __builtin_convertvector(x, PanelOf<To>);
}

// One panel's factors.
class PanelFactors {
 public:
  INGOT_INLINE PanelFactors(const Factors& factors, i64 panel)
      : data_(factors.data),
        type_(factors.type),
        first_(panel * factors.panel_stride),
        stride_(factors.group_stride) {}

  [[nodiscard]] INGOT_INLINE bool varies() const { return stride_ != 0; }

  INGOT_INLINE Panel operator[](i64 group) const {
    const i64 line = first_ + group * stride_;
    if (type_ == DType::f32) return fetch<f32>(line);
    if (type_ == DType::bf16) return same_bits<Panel>(converted<u32>(fetch<u16>(line)) << 16);
    if (type_ == DType::u8) return converted<f32>(converted<i32>(fetch<u8>(line)));
    if (type_ == DType::f16) return converted<f32>(fetch<_Float16>(line));
    if (type_ == DType::i16) return converted<f32>(converted<i32>(fetch<i16>(line)));
    const auto bytes = converted<u32>(fetch<u8>(line));
    if (type_ == DType::f8e8m0) return from_float8<f8e8m0, Panel>(bytes);
    return type_ == DType::f8e4m3 ? from_float8<f8e4m3, Panel>(bytes) : from_float8<f8e5m2, Panel>(bytes);
  }

 private:
  template <class T>
  [[nodiscard]] INGOT_INLINE PanelOf<T> fetch(i64 line) const {
    constexpr i64 ahead = 16;
    __builtin_prefetch(static_cast<const PanelOf<T>*>(data_) + line + ahead);
    return load_panel<T>(data_, line);
  }

  const void* data_;
  DType type_;
  i64 first_, stride_;
};

template <int code_bits>
struct Decoder {
  static constexpr int bits = code_bits;
  static constexpr bool applies_scale = false;
  INGOT_INLINE Decoder(const NarrowWeights& /*weights*/, i64 /*panel*/) {}
  INGOT_INLINE void begin_group(i64 /*group*/, Panel /*scale*/) {}
};

struct F16Decoder : Decoder<16> {
  using Decoder::Decoder;
  INGOT_INLINE static Panel at(const char* run, int step) {
    return converted<f32>(load_panel<_Float16>(run, step));
  }
};

struct Bf16Decoder : Decoder<16> {
  using Decoder::Decoder;
  INGOT_INLINE static Panel at(const char* run, int step) {
    const auto pairs = load_panel<u32>(run, step / 2);
    return same_bits<Panel>(step % 2 == 0 ? pairs << 16 : pairs & 0xffff0000U);
  }
};

// By way of float16, whose upper byte an e5m2 is.
template <class Byte>
struct Float8Decoder : Decoder<8> {
  using Decoder::Decoder;
  INGOT_INLINE static Panel at(const char* run, int step) {
    const auto extended = converted<u16>(load_panel<i8>(run, step));
    if constexpr (__is_same(Byte, f8e5m2)) return converted<f32>(same_bits<PanelOf<_Float16>>(extended << 8));
    const PanelOf<u16> finite = extended << 7 & u16{0xbfff};
    const PanelOf<u16> carry_of_nan = (finite + u16{0x80}) & u16{0x4000};
    return converted<f32>(same_bits<PanelOf<_Float16>>(finite | carry_of_nan)) * 256;
  }
};

// A code in the mantissa of the power of two at which its lowest bit is worth 1 is that power plus the code.
// So one subtraction converts it and takes away the zero point, exactly.
template <int code_bits>
class IntegerDecoder : public Decoder<code_bits> {
 public:
  INGOT_INLINE IntegerDecoder(const NarrowWeights& weights, i64 panel)
      : Decoder<code_bits>(weights, panel), zeros_(weights.zeros, panel) {
    set_zero(zeros_[0]);
  }

  INGOT_INLINE void begin_group(i64 group, Panel /*scale*/) {
    if (zeros_.varies()) set_zero(zeros_[group]);
  }

  INGOT_INLINE Panel at(const char* run, int step) const {
    const auto half = load_panel<u32>(run, step / (2 * fields)) >> step / fields % 2 * 16;
    const int field = step % fields;
    constexpr u32 mask = (1U << code_bits) - 1;
    return same_bits<Panel>((half & mask << field * code_bits) | power_for(field)) - origins_[field];
  }

 protected:
  INGOT_INLINE void set_zero(Panel zero) {
#pragma unroll
    for (int field = 0; field < fields; ++field) origins_[field] = zero + bit_cast<f32>(power_for(field));
  }

  PanelFactors zeros_;

 private:
  static constexpr int fields = 16 / code_bits;  // In half a word.
  static constexpr u32 power_for(int field) { return static_cast<u32>(127 + 23 - field * code_bits) << 23; }

  Panel origins_[fields];
};

// The offset goes into each weight: adding it to the sums would cancel against terms that the model does not
// have.
template <int code_bits>
class OffsetDecoder : public IntegerDecoder<code_bits> {
 public:
  static constexpr bool applies_scale = true;

  INGOT_INLINE OffsetDecoder(const NarrowWeights& weights, i64 panel)
      : IntegerDecoder<code_bits>(weights, panel), offsets_(weights.offsets, panel) {
    this->set_zero(0);
  }

  INGOT_INLINE void begin_group(i64 group, Panel scale) {
    zero_ = this->zeros_[group];
    scale_ = scale;
    offset_ = offsets_[group];
  }

  INGOT_INLINE Panel at(const char* run, int step) const {
    const Panel scaled = (IntegerDecoder<code_bits>::at(run, step) - zero_) * scale_;
    return scaled + offset_;
  }

 private:
  PanelFactors offsets_;
  Panel zero_, scale_, offset_;
};

class TableDecoder : public Decoder<4> {
 public:
  INGOT_INLINE TableDecoder(const NarrowWeights& weights, i64 panel)
      : Decoder(weights, panel), table_(load_panel<f32>(weights.table)) {}

  INGOT_INLINE Panel at(const char* run, int step) const {
    const auto codes = load_panel<i32>(run) >> 4 * step;
#ifdef __AVX512F__
    return permute(table_, codes);
#else
    const auto look_up = [&](Vec<i32> some) -> Floats {
      return some << 28 < 0 ? permute(table_.hi, some) : permute(table_.lo, some);
    };
    return same_bits<Panel>(Halves<Floats>{look_up(codes.lo), look_up(codes.hi)});
#endif
  }

 private:
  Panel table_;
};

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
