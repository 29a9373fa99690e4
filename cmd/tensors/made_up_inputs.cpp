#include "cmd/tensors/made_up_inputs.h"

#include <fmt/format.h>

#include <bit>
#include <charconv>
#include <cstring>
#include <random>

#include "cmd/formula.h"
#include "compiler/support/error.h"
#include "kernels/float8.h"

namespace ingot::cmd {
namespace {

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

Sizes choose_sizes(const Entry& entry, const std::vector<std::string>& dimensions) {
  Sizes sizes;
  std::vector<std::string> names;
  for (const Dimension& dimension : entry.dimensions) {
    sizes[dimension.name] = dimension.example.value_or(std::max<int64_t>(dimension.min.value_or(1), 1));
    names.push_back(dimension.name);
  }
  for (const std::string& argument : dimensions) {
    const size_t equals = std::min(argument.rfind('='), argument.size());
    const std::optional<int64_t> size = parse_integer(argument.substr(std::min(equals + 1, argument.size())));
    if (!size) throw UserError("--dim {} must have the form NAME=SIZE", argument);
    const auto found = sizes.find(argument.substr(0, equals));
    if (found == sizes.end()) {
      throw UserError("the model has no dynamic dimension called '{}': it has {}", argument.substr(0, equals),
                      names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
    }
    found->second = *size;
  }
  return sizes;
}

// The bits of an element, in the low bytes.
uint64_t make_up_element(DType dtype, std::minstd_rand& random) {
  const float value = std::uniform_real_distribution<float>(-1, 1)(random);
  switch (dtype) {
    case DType::f64: return std::bit_cast<uint64_t>(double{value});
    case DType::f32: return std::bit_cast<uint32_t>(value);
    case DType::bf16: return std::bit_cast<uint32_t>(value) >> 16;
    case DType::f16: return 0x3000 + random() % 0xc00 + (value < 0 ? 0x8000 : 0);  // From 1/8 to 1 in size.
    case DType::f8e4m3: return to_float8<f8e4m3, u32>(value);
    case DType::f8e5m2: return to_float8<f8e5m2, u32>(value);
    case DType::f8e8m0: return to_float8<f8e8m0, u32>(value);
    default: return 1;
  }
}

Bytes make_up_data(const Leaf& leaf, const DenseTensor& tensor) {
  const std::optional<size_t> bytes = byte_count(tensor.dtype, tensor.sizes);
  if (!bytes) throw UserError("input {} cannot be {}", leaf.name, type_and_shape(tensor));
  std::minstd_rand random(std::hash<std::string>()(leaf.name));
  std::string data(*bytes, '\0');
  const int width = byte_size(part_type(tensor.dtype));
  for (size_t offset = 0; offset < data.size(); offset += width) {
    const uint64_t bits = make_up_element(part_type(tensor.dtype), random);
    std::memcpy(&data[offset], &bits, width);
  }
  return Bytes(std::move(data));
}

}  // namespace

std::vector<DenseTensor> make_up_inputs(const Entry& entry, const std::vector<std::string>& dimensions,
                                        const std::vector<DenseTensor>& samples) {
  const Sizes sizes = choose_sizes(entry, dimensions);
  std::vector<DenseTensor> inputs;
  for (const Leaf& leaf : entry.inputs) {
    DenseTensor tensor{leaf.dtype, leaf.example_shape, {}};
    tensor.sizes.resize(leaf.shape.size(), 1);
    for (size_t axis = 0; axis < leaf.shape.size(); ++axis) {
      tensor.sizes[axis] = evaluate(leaf.shape[axis], sizes).value_or(tensor.sizes[axis]);
    }
    if (const auto found = sizes.find(leaf.name); leaf.kind == "int" && found != sizes.end()) {
      tensor.data = Bytes(std::string(reinterpret_cast<const char*>(&found->second), sizeof(int64_t)));
    } else if (inputs.size() < samples.size() && samples[inputs.size()].sizes == tensor.sizes) {
      tensor = samples[inputs.size()];
    } else {
      tensor.data = make_up_data(leaf, tensor);
    }
    inputs.push_back(std::move(tensor));
  }
  return inputs;
}

}  // namespace ingot::cmd
