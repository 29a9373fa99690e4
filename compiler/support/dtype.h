// Element types.
#pragma once

#include <cstdint>
#include <string_view>

namespace ingot {

// `index` is the type of sizes and subscripts: an exact integer that never wraps, so algebra on it is
// sound. No tensor has it. The other integers wrap as they do in eager.
enum class DType : uint8_t { boolean, u8, i8, i16, i32, i64, u16, u32, u64, f16, bf16, f32, f64, index };

constexpr bool is_float(DType type) { return type >= DType::f16 && type <= DType::f64; }
constexpr bool is_half(DType type) { return type == DType::f16 || type == DType::bf16; }
constexpr bool is_integer(DType type) { return type != DType::boolean && !is_float(type); }
constexpr bool is_unsigned(DType type) {
  return type == DType::u8 || (type >= DType::u16 && type <= DType::u64);
}

// The type that arithmetic on `type` is carried out in.
constexpr DType compute_type(DType type) { return is_half(type) ? DType::f32 : type; }

int byte_size(DType type);
std::string_view name_of(DType type);         // As NumPy and PyTorch spell it: "float32".
std::string_view source_name_of(DType type);  // As generated source spells it: "f32".

}  // namespace ingot
