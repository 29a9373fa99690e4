#include "compiler/support/dtype.h"

#include <array>

namespace ingot {
namespace {

struct Description {
  int bytes;
  std::string_view name;
  std::string_view source_name;
};

const Description& describe(DType type) {
  static constexpr std::array<Description, 14> table{{
      {1, "bool", "bool"},
      {1, "uint8", "u8"},
      {1, "int8", "i8"},
      {2, "int16", "i16"},
      {4, "int32", "i32"},
      {8, "int64", "i64"},
      {2, "uint16", "u16"},
      {4, "uint32", "u32"},
      {8, "uint64", "u64"},
      {2, "float16", "f16"},
      {2, "bfloat16", "bf16"},
      {4, "float32", "f32"},
      {8, "float64", "f64"},
      {8, "index", "i64"},
  }};
  return table.at(static_cast<size_t>(type));
}

}  // namespace

int byte_size(DType type) { return describe(type).bytes; }
std::string_view name_of(DType type) { return describe(type).name; }
std::string_view source_name_of(DType type) { return describe(type).source_name; }

}  // namespace ingot
