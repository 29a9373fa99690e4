#include "cmd/tensors/tensors.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "compiler/support/half.h"
#include "kernels/float8.h"
#include "runtime/include/ingot.h"

namespace ingot::cmd {
namespace {

template <class T>
T load(const DenseTensor& tensor, size_t index) {
  T value;
  std::memcpy(&value, tensor.data.data() + index * sizeof value, sizeof value);
  return value;
}

}  // namespace

std::string numpy_code(DType type) {
  const auto code = [&](char kind) { return fmt::format("{}{}", kind, byte_size(type)); };
  switch (element_type(type).encoding) {
    case Encoding::boolean: return code('b');
    case Encoding::signed_integer: return code('i');
    case Encoding::unsigned_integer: return code('u');
    case Encoding::ieee_float: return code('f');
    case Encoding::complex: return code('c');
    default: return "";
  }
}

std::optional<size_t> byte_count(DType dtype, const std::vector<int64_t>& sizes) {
  int64_t bytes = byte_size(dtype);
  for (const int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

std::string type_and_shape(const DenseTensor& tensor) {
  return fmt::format("{}[{}]", name_of(tensor.dtype), fmt::join(tensor.sizes, ", "));
}

DenseTensor as_real(DenseTensor tensor) {
  if (is_complex(tensor.dtype)) tensor.sizes.push_back(2);
  tensor.dtype = part_type(tensor.dtype);
  return tensor;
}

long double element_at(const DenseTensor& tensor, size_t index) {
  switch (tensor.dtype) {
    case DType::boolean: return load<uint8_t>(tensor, index) != 0 ? 1 : 0;
    case DType::u8: return load<uint8_t>(tensor, index);
    case DType::i8: return load<int8_t>(tensor, index);
    case DType::i16: return load<int16_t>(tensor, index);
    case DType::i32: return load<int32_t>(tensor, index);
    case DType::u16: return load<uint16_t>(tensor, index);
    case DType::u32: return load<uint32_t>(tensor, index);
    case DType::u64: return load<uint64_t>(tensor, index);
    case DType::f8e4m3: return from_float8<f8e4m3, f32, u32>(load<uint8_t>(tensor, index));
    case DType::f8e5m2: return from_float8<f8e5m2, f32, u32>(load<uint8_t>(tensor, index));
    case DType::f8e8m0: return from_float8<f8e8m0, f32, u32>(load<uint8_t>(tensor, index));
    case DType::f16: return widen_half(load<uint16_t>(tensor, index));
    case DType::bf16: return std::bit_cast<float>(uint32_t{load<uint16_t>(tensor, index)} << 16);
    case DType::f32: return load<float>(tensor, index);
    case DType::f64: return load<double>(tensor, index);
    default: return load<int64_t>(tensor, index);
  }
}

std::string format_element(const DenseTensor& tensor, size_t index) {
  if (is_complex(tensor.dtype)) {
    const std::string imaginary = format_element(as_real(tensor), 2 * index + 1);
    return format_element(as_real(tensor), 2 * index) + (imaginary.starts_with('-') ? "" : "+") + imaginary +
           "j";
  }
  const long double value = element_at(tensor, index);
  if (tensor.dtype == DType::boolean) return value != 0 ? "true" : "false";
  if (tensor.dtype == DType::f64) return fmt::format("{}", static_cast<double>(value));
  if (is_float(tensor.dtype)) return fmt::format("{}", static_cast<float>(value));
  return value < 0 ? std::to_string(static_cast<int64_t>(value))
                   : std::to_string(static_cast<uint64_t>(value));
}

}  // namespace ingot::cmd
