// The scalar types of generated source, which includes no system header.
#pragma once

namespace ingot {

using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using u32 = unsigned int;
using i32 = int;
using u64 = unsigned long;
using i64 = long;
using f32 = float;
using f64 = double;

// The narrow floats exist only in memory: a load widens them to f32 and a store rounds.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct f8e4m3 {  // It has no infinity.
  static constexpr int mantissa_bits = 3;
  u8 bits;
};
struct f8e5m2 {
  static constexpr int mantissa_bits = 2;
  u8 bits;
};
struct f8e8m0 {  // A power of two, with no sign.
  static constexpr int mantissa_bits = 0;
  u8 bits;
};

}  // namespace ingot
