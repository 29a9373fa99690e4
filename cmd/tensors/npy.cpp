// NumPy's .npy format: a magic string, a version, a Python dict literal and the elements.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "cmd/tensors/tensors.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"

namespace ingot::cmd {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t length_offset = magic.size() + 2;

class Header {
 public:
  Header(std::string_view text, const std::string& path) : path_(path) {
    for (const char letter : text) {
      if (letter != ' ') text_ += letter == '"' ? '\'' : letter;
    }
  }

  // The value of `key`, between its delimiters.
  std::string_view field(std::string_view key, std::string_view opening, std::string_view closings) const {
    const std::string start = fmt::format("'{}':{}", key, opening);
    const size_t found = text_.find(start);
    const size_t end =
        found == std::string::npos ? found : text_.find_first_of(closings, found + start.size());
    if (end == std::string::npos) throw UserError("{} has a .npy header without a plain '{}'", path_, key);
    return std::string_view(text_).substr(found + start.size(), end - found - start.size());
  }

  std::vector<int64_t> shape() const {
    const std::string_view list = field("shape", "(", ")");
    std::vector<int64_t> sizes;
    for (size_t begin = 0; begin < list.size();) {
      const size_t end = std::min(list.find(',', begin), list.size());
      const auto [stop, error] =
          std::from_chars(list.data() + begin, list.data() + end, sizes.emplace_back());
      if (error != std::errc() || stop != list.data() + end)
        throw UserError("{} has a damaged shape: ({})", path_, list);
      begin = end + 1;
    }
    return sizes;
  }

 private:
  std::string text_;
  const std::string& path_;
};

Bytes swap_bytes(const DenseTensor& tensor) {
  std::string swapped(tensor.data.view());
  const int width = byte_size(part_type(tensor.dtype));
  for (auto element = swapped.begin(); element != swapped.end(); element += width)
    std::reverse(element, element + width);
  return Bytes(std::move(swapped));
}

Bytes from_column_major(const DenseTensor& tensor) {
  std::string rows(tensor.data.size(), '\0');
  const int width = byte_size(tensor.dtype);
  for (size_t source = 0; source < element_count(tensor); ++source) {
    size_t target = 0;
    size_t rest = source;
    for (const int64_t size : tensor.sizes) {
      target = target * size + rest % size;
      rest /= size;
    }
    std::memcpy(&rows[target * width], tensor.data.data() + source * width, width);
  }
  return Bytes(std::move(rows));
}

}  // namespace

bool is_npy(std::string_view file) { return file.starts_with(magic); }

DenseTensor parse_npy(const Bytes& file, const std::string& path) {
  const auto require_bytes = [&](size_t count) {
    if (file.size() < count)
      throw UserError("{} is cut short: it has {} bytes of {}", path, file.size(), count);
  };
  require_bytes(length_offset);
  if (!is_npy(file.view())) throw UserError("{} is not in the .npy format", path);
  const int version = static_cast<unsigned char>(file.data()[magic.size()]);
  if (version < 1 || version > 3) throw UserError("{} has the unknown .npy version {}", path, version);
  const size_t header_offset = length_offset + (version == 1 ? 2 : 4);
  require_bytes(header_offset);
  size_t length = 0;
  std::memcpy(&length, file.data() + length_offset, header_offset - length_offset);
  require_bytes(header_offset + length);

  const Header header(file.view().substr(header_offset, length), path);
  const std::string_view type = header.field("descr", "'", "'");
  const ElementType* known = find_type(
      [&](const ElementType& row) { return type.size() > 1 && type.substr(1) == numpy_code(row.type); });
  if (known == nullptr) throw UserError("{} has the dtype '{}', which no model takes", path, type);
  DenseTensor tensor{known->type, header.shape(), {}};
  const std::optional<size_t> bytes = byte_count(tensor.dtype, tensor.sizes);
  if (!bytes) throw UserError("{} has the impossible shape {}", path, type_and_shape(tensor));
  require_bytes(header_offset + length + *bytes);
  tensor.data = file.slice(header_offset + length, *bytes);
  if (type[0] == '>') tensor.data = swap_bytes(tensor);
  if (header.field("fortran_order", "", ",}") == "True") tensor.data = from_column_major(tensor);
  return tensor;
}

std::string npy_header(const DenseTensor& tensor) {
  constexpr size_t alignment = 64;
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   byte_size(tensor.dtype) == 1 ? '|' : '<', numpy_code(tensor.dtype),
                                   fmt::join(tensor.sizes, ", "), tensor.sizes.size() == 1 ? "," : "");
  header.append(-(length_offset + 2 + header.size() + 1) % alignment, ' ');
  header += '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(header.size()),
                                     static_cast<char>(header.size() >> 8)};
  return std::string(magic).append(version_and_length, sizeof version_and_length) + header;
}

void write_npy(const DenseTensor& tensor, const std::string& path) {
  AtomicFile file(path);
  file.append(npy_header(tensor));
  file.append(tensor.data.view());
  file.commit();
}

}  // namespace ingot::cmd
