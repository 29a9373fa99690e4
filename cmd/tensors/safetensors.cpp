// The safetensors format: the length of a JSON header, the header, and the tensors' bytes.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "cmd/tensors/tensors.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"

namespace ingot::cmd {
namespace {

using Json = nlohmann::json;

constexpr size_t length_bytes = sizeof(uint64_t);

std::vector<int64_t> read_integers(const Json& list) {
  std::vector<int64_t> integers;
  for (const Json& item : list.get_ref<const Json::array_t&>()) {
    integers.push_back(item.is_number_integer() ? item.get<int64_t>() : -1);
  }
  return integers;
}

DenseTensor read_tensor(const std::string& name, const Json& description, const Bytes& data,
                        const std::string& path) {
  const std::string dtype = description.at("dtype");
  const ElementType* known = find_type([&](const ElementType& row) {
    return row.safetensors_name != nullptr && row.safetensors_name == dtype;
  });
  if (known == nullptr)
    throw UserError("{}: tensor {} has the dtype {}, which no model takes", path, name, dtype);
  const std::vector<int64_t> sizes = read_integers(description.at("shape"));
  const std::vector<int64_t> offsets = read_integers(description.at("data_offsets"));
  const std::optional<size_t> bytes = byte_count(known->type, sizes);
  if (!bytes || offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0] ||
      static_cast<size_t>(offsets[1] - offsets[0]) != *bytes) {
    throw UserError("{} is damaged: the shape and offsets of tensor {} disagree", path, name);
  }
  if (static_cast<size_t>(offsets[1]) > data.size())
    throw UserError("{} is cut short in tensor {}", path, name);
  return {known->type, sizes, data.slice(offsets[0], *bytes)};
}

}  // namespace

std::vector<NamedTensor> parse_safetensors(const Bytes& file, const std::string& path) try {
  if (file.size() <= length_bytes || file.data()[length_bytes] != '{') {
    throw UserError("{} is not a .safetensors, .npy, .npz or torch.save file", path);
  }
  uint64_t length = 0;
  std::memcpy(&length, file.data(), length_bytes);
  if (length > file.size() - length_bytes) throw UserError("{} is cut short in its header", path);
  const Json header = Json::parse(file.view().substr(length_bytes, length));
  const Bytes data = file.slice(length_bytes + length, file.size());
  std::vector<NamedTensor> tensors;
  for (const auto& [name, description] : header.get_ref<const Json::object_t&>()) {
    if (name != "__metadata__") tensors.push_back({name, read_tensor(name, description, data, path)});
  }
  return tensors;
} catch (const Json::exception& error) {
  throw UserError("{} has a damaged safetensors header: {}", path, error.what());
}

void write_safetensors(const std::vector<NamedTensor>& tensors, const std::string& path) {
  for (const auto& [name, tensor] : tensors) {
    if (element_type(tensor.dtype).safetensors_name == nullptr)
      throw UserError("{} is {}, which safetensors lacks: write a .npz file", name, name_of(tensor.dtype));
  }
  // With the widest elements first, every tensor is aligned.
  std::vector<NamedTensor> ordered;
  for (int width = 8; width > 0; width /= 2) {
    std::ranges::copy_if(tensors, std::back_inserter(ordered),
                         [&](const NamedTensor& item) { return byte_size(item.tensor.dtype) == width; });
  }
  std::vector<std::string> fields;
  size_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    fields.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                 json_string(name), element_type(tensor.dtype).safetensors_name,
                                 fmt::join(tensor.sizes, ","), offset, offset + tensor.data.size()));
    offset += tensor.data.size();
  }
  std::string header = fmt::format("{{{}}}", fmt::join(fields, ","));
  header.append(-header.size() % length_bytes, ' ');
  const uint64_t length = header.size();
  AtomicFile file(path);
  file.append({reinterpret_cast<const char*>(&length), length_bytes});
  file.append(header);
  for (const NamedTensor& item : ordered) file.append(item.tensor.data.view());
  file.commit();
}

}  // namespace ingot::cmd
