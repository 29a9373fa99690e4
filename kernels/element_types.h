// The one table of element types, for the compiler, the runtime and generated code.
#pragma once

namespace ingot {

// `index` is the type of sizes and subscripts: an exact integer that never wraps, so algebra on it is
// sound. No tensor has it. The other integers wrap as they do in eager. Only a library's inputs and
// outputs are complex: to its program, they have a last axis that holds the two parts.
enum class DType : unsigned char {
  boolean,
  u8,
  i8,
  i16,
  i32,
  i64,
  u16,
  u32,
  u64,
  f8e4m3,
  f8e5m2,
  f8e8m0,
  f16,
  bf16,
  f32,
  f64,
  c64,
  c128,
  index
};

// The values are DLPack's type codes.
enum class Encoding : unsigned char {
  signed_integer = 0,
  unsigned_integer = 1,
  ieee_float = 2,
  brain_float = 4,
  complex = 5,
  boolean = 6,
  float8_e4m3 = 10,
  float8_e5m2 = 12,
  float8_e8m0 = 14
};

struct ElementType {
  DType type;
  Encoding encoding;
  int bits;                      // In memory.
  DType computed_in;             // The type that arithmetic on it is carried out in.
  const char* name;              // As NumPy spells it.
  const char* source_name;       // As generated source spells it.
  const char* safetensors_name;  // Null for a type that the format lacks.
};

// clang-format off
inline constexpr ElementType element_types[] = {
    {DType::boolean, Encoding::boolean,           8, DType::boolean, "bool",     "bool", "BOOL"},
    {DType::u8,      Encoding::unsigned_integer,  8, DType::u8,      "uint8",    "u8",   "U8"},
    {DType::i8,      Encoding::signed_integer,    8, DType::i8,      "int8",     "i8",   "I8"},
    {DType::i16,     Encoding::signed_integer,   16, DType::i16,     "int16",    "i16",  "I16"},
    {DType::i32,     Encoding::signed_integer,   32, DType::i32,     "int32",    "i32",  "I32"},
    {DType::i64,     Encoding::signed_integer,   64, DType::i64,     "int64",    "i64",  "I64"},
    {DType::u16,     Encoding::unsigned_integer, 16, DType::u16,     "uint16",   "u16",  "U16"},
    {DType::u32,     Encoding::unsigned_integer, 32, DType::u32,     "uint32",   "u32",  "U32"},
    {DType::u64,     Encoding::unsigned_integer, 64, DType::u64,     "uint64",   "u64",  "U64"},
    {DType::f8e4m3,  Encoding::float8_e4m3,       8, DType::f32,     "float8_e4m3fn",  "f8e4m3", "F8_E4M3"},
    {DType::f8e5m2,  Encoding::float8_e5m2,       8, DType::f32,     "float8_e5m2",    "f8e5m2", "F8_E5M2"},
    {DType::f8e8m0,  Encoding::float8_e8m0,       8, DType::f32,     "float8_e8m0fnu", "f8e8m0", "F8_E8M0"},
    {DType::f16,     Encoding::ieee_float,       16, DType::f32,     "float16",  "f16",  "F16"},
    {DType::bf16,    Encoding::brain_float,      16, DType::f32,     "bfloat16", "bf16", "BF16"},
    {DType::f32,     Encoding::ieee_float,       32, DType::f32,     "float32",  "f32",  "F32"},
    {DType::f64,     Encoding::ieee_float,       64, DType::f64,     "float64",  "f64",  "F64"},
    {DType::c64,     Encoding::complex,          64, DType::c64,     "complex64",  "c64",  "C64"},
    {DType::c128,    Encoding::complex,         128, DType::c128,    "complex128", "c128", nullptr},
    {DType::index,   Encoding::signed_integer,   64, DType::index,   "index",    "i64",  nullptr},
};
// clang-format on

constexpr const ElementType& element_type(DType type) { return element_types[static_cast<int>(type)]; }

static_assert(
    [] {
      for (const ElementType& row : element_types) {
        if (&element_type(row.type) != &row) return false;
      }
      return true;
    }(),
    "the rows follow DType's order");

constexpr bool is_float(DType type) {
  return element_type(element_type(type).computed_in).encoding == Encoding::ieee_float;
}
constexpr bool is_unsigned(DType type) { return element_type(type).encoding == Encoding::unsigned_integer; }
constexpr bool is_integer(DType type) {
  return is_unsigned(type) || element_type(type).encoding == Encoding::signed_integer;
}
constexpr int bit_width(DType type) { return element_type(type).bits; }
constexpr bool is_half(DType type) { return is_float(type) && bit_width(type) == 16; }
constexpr bool is_float8(DType type) { return is_float(type) && bit_width(type) == 8; }
constexpr bool is_narrow_float(DType type) { return is_half(type) || is_float8(type); }
constexpr bool is_complex(DType type) { return element_type(type).encoding == Encoding::complex; }
constexpr DType part_type(DType type) {
  return type == DType::c64 ? DType::f32 : type == DType::c128 ? DType::f64 : type;
}
constexpr DType complex_type(DType part) { return part == DType::f64 ? DType::c128 : DType::c64; }
constexpr DType compute_type(DType type) { return element_type(type).computed_in; }

}  // namespace ingot
