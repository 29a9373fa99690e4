#include "compiler/frontends/onnx/file/stored_tensors.h"

#include <algorithm>
#include <charconv>

#include "compiler/graph/compose.h"
#include "compiler/ops/shapes/bit_casts.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/support/text.h"

namespace ingot::onnx {
namespace {

namespace fs = std::filesystem;

struct TypeRow {
  std::string_view name;
  std::optional<DType> held = {};
  int packed_bits = 0;
};

// By the number of TensorProto.DataType.
// clang-format off
constexpr TypeRow types[] = {
    {"undefined"}, {"float", DType::f32}, {"uint8", DType::u8}, {"int8", DType::i8}, {"uint16", DType::u16},
    {"int16", DType::i16}, {"int32", DType::i32}, {"int64", DType::i64}, {"string"}, {"bool", DType::boolean},
    {"float16", DType::f16}, {"double", DType::f64}, {"uint32", DType::u32}, {"uint64", DType::u64},
    {"complex64"}, {"complex128"}, {"bfloat16", DType::bf16}, {"float8e4m3fn", DType::f8e4m3},
    {"float8e4m3fnuz"}, {"float8e5m2", DType::f8e5m2}, {"float8e5m2fnuz"}, {"uint4", DType::u8, 4},
    {"int4", DType::i8, 4}, {"float4e2m1"}, {"float8e8m0", DType::f8e8m0}, {"uint2", DType::u8, 2},
    {"int2", DType::i8, 2}, {"float6e2m3"}, {"float6e3m2"}};
// clang-format on

int64_t element_count(const StoredTensor& stored) {
  if (stored.sizes.size() > limits::rank) throw UserError("it has over {} dimensions", limits::rank);
  int64_t count = 1, bound = 1;
  for (const int64_t size : stored.sizes) {
    if (size < 0 || size > limits::elements / bound) throw UserError("it has the impossible size {}", size);
    count *= size;
    bound *= std::max<int64_t>(size, 1);
  }
  return count;
}

Bytes narrowed(const std::vector<int64_t>& integers, size_t width) {
  std::string bytes;
  bytes.reserve(integers.size() * width);
  for (const int64_t& integer : integers) bytes.append(reinterpret_cast<const char*>(&integer), width);
  return Bytes(std::move(bytes));
}

bool lies_in(const fs::path& folder, const fs::path& file) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

StoredType element_of(int64_t type) {
  if (type < 0 || type >= std::ssize(types)) throw UserError("the element type {} is not known", type);
  const auto& [name, held, packed_bits] = types[type];
  if (!held) throw UserError("the element type {} is not supported", name);
  return {*held, packed_bits != 0 ? packed_bits : bit_width(*held)};
}

DType dtype_of(int64_t type) {
  const StoredType element = element_of(type);
  if (element.bits < 8)
    throw UserError("the element type {} is supported only for quantisation in a model", types[type].name);
  return element.held;
}

StoredTensors::StoredTensors(const std::string& model_path, std::vector<Bytes>* data_files)
    : model_path_(fs::absolute(model_path)), data_files_(data_files) {}

Tensor StoredTensors::load(Builder& builder, const StoredTensor& stored) try {
  const StoredType element = element_of(stored.type);
  const auto size = static_cast<size_t>((element_count(stored) * element.bits + 7) / 8);
  Bytes bytes = stored.external.contains("location") ? external_bytes(stored, size)
                : stored.integers.empty()            ? stored.bytes
                                                     : narrowed(stored.integers, byte_size(element.held));
  if (bytes.size() != size) throw UserError("it needs {} bytes, but has {}", size, bytes.size());
  if (reinterpret_cast<uintptr_t>(bytes.data()) % byte_size(element.held) != 0) {
    bytes = Bytes(std::string(bytes.view()));
    note_reading(size);
  }
  const auto is_truth = [](char byte) { return byte == 0 || byte == 1; };
  if (element.held == DType::boolean && !std::ranges::all_of(bytes.view(), is_truth))
    throw UserError("it holds booleans other than 0 and 1");
  const Shape shape(stored.sizes.begin(), stored.sizes.end());
  if (element.bits >= 8) return builder.constant(bytes, element.held, shape, printable(stored.name));

  const Tensor packed = builder.constant(bytes, DType::u8, {size}, printable(stored.name));
  const int in_byte = 8 / element.bits, sign = 1 << (element.bits - 1);
  return builder.map(shape, [&](const Index& i) {
    const Expr place = flatten_index(i, shape);
    const Expr code = bit_field(packed.at({place / in_byte}), place % in_byte, element.bits);
    return element.held == DType::u8 ? code : cast(code ^ sign, DType::i8) - sign;
  });
} catch (const UserError& error) {
  throw UserError("tensor '{}': {}", printable(stored.name), error.what());
}

Bytes StoredTensors::external_bytes(const StoredTensor& stored, size_t size) {
  const auto number = [&](std::string_view key, size_t value) {
    const auto found = stored.external.find(key);
    if (found == stored.external.end()) return value;
    const std::string_view text = found->second;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end()) throw UserError("its external {} is not a number", key);
    return value;
  };
  const std::string_view location = stored.external.at("location");
  const Bytes& file = external_file(location);
  const size_t offset = number("offset", 0), length = number("length", size);
  if (offset > file.size() || length > file.size() - offset)
    throw UserError("its data lies past the end of '{}'", printable(location));
  return file.slice(offset, length);
}

// Download caches link the model and its data to files in one other folder, so that one counts too.
const Bytes& StoredTensors::external_file(std::string_view location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  const auto refuse = [&] {
    throw UserError("its data, '{}', lies outside the model's folder", printable(location));
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string_view::npos)
    refuse();
  std::error_code error;
  const fs::path file = fs::canonical(model_path_.parent_path() / relative, error);
  if (error || !fs::is_regular_file(file, error))
    throw UserError("its data, '{}', is not a file beside the model", printable(location));
  const auto holds_file = [&](const fs::path& folder) { return !folder.empty() && lies_in(folder, file); };
  if (!holds_file(fs::canonical(model_path_.parent_path(), error)) &&
      !holds_file(fs::canonical(model_path_, error).parent_path()))
    refuse();
  const Bytes& content = files_[location] = map_file(file);
  if (data_files_ != nullptr) data_files_->push_back(content);
  return content;
}

}  // namespace ingot::onnx
