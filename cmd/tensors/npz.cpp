// NumPy's .npz format: a zip archive of .npy files.
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>

#include "cmd/tensors/tensors.h"
#include "compiler/support/files.h"

namespace ingot::cmd {
namespace {

constexpr std::string_view extension = ".npy";

// Little-endian fields, each as wide as its type.
template <class... Fields>
std::string packed(Fields... fields) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  return bytes;
}

uint32_t checksum_of(std::string_view header, std::string_view data) {
  uLong sum = 0;
  for (const std::string_view part : {header, data}) {
    if (!part.empty())
      sum = crc32_z(sum, reinterpret_cast<const Bytef*>(std::to_address(part.begin())), part.size());
  }
  return sum;
}

// Stores entries as they are, always with zip64's wide fields.
class ZipWriter {
 public:
  explicit ZipWriter(const std::string& path) : file_(path) {}

  void add(const std::string& name, std::string_view header, std::string_view data) {
    constexpr uint16_t utf8_flag = 0x800;
    constexpr uint16_t first_day = 0x21;  // 1 January 1980, as NumPy has it.
    constexpr uint16_t zip64_tag = 1;
    const uint64_t size = header.size() + data.size();
    const std::string shared =
        packed(version, utf8_flag, /*method*/ uint16_t{0}, /*time*/ uint16_t{0}, first_day,
               checksum_of(header, data), widened, widened, static_cast<uint16_t>(name.size()));
    const auto extras_size = [](const std::string& extras) {
      return packed(static_cast<uint16_t>(extras.size()));
    };
    const std::string local_extras = packed(zip64_tag, uint16_t{16}, size, size);
    const std::string central_extras = packed(zip64_tag, uint16_t{24}, size, size, offset_);
    const std::string no_comment_or_attributes(10, '\0');
    directory_ += "PK\1\2" + packed(version) + shared + extras_size(central_extras) +
                  no_comment_or_attributes + packed(widened) + name + central_extras;
    ++count_;
    append("PK\3\4" + shared + extras_size(local_extras) + name + local_extras);
    append(header);
    append(data);
  }

  void commit() {
    constexpr uint32_t disk = 0;
    const uint64_t start = offset_;
    append(directory_);
    const uint64_t end = offset_;
    if (count_ > 0) {  // NumPy knows an empty archive by the last trailer coming first.
      append("PK\6\6" + packed(/*bytes that follow*/ uint64_t{44}, version, version, disk, disk, count_,
                               count_, end - start, start));
      append("PK\6\7" + packed(disk, end, /*disks*/ uint32_t{1}));
    }
    const auto count = static_cast<uint16_t>(std::min<uint64_t>(count_, UINT16_MAX));
    const auto narrowed = [](uint64_t value) {
      return static_cast<uint32_t>(std::min<uint64_t>(value, widened));
    };
    append("PK\5\6" +
           packed(disk, count, count, narrowed(end - start), narrowed(start), /*comment*/ uint16_t{0}));
    file_.commit();
  }

 private:
  static constexpr uint16_t version = 45;
  static constexpr uint32_t widened = UINT32_MAX;  // Stands for a wide field elsewhere.

  void append(std::string_view bytes) {
    file_.append(bytes);
    offset_ += bytes.size();
  }

  AtomicFile file_;
  std::string directory_;
  uint64_t offset_ = 0;
  uint64_t count_ = 0;
};

}  // namespace

bool is_npz(const pt2::Zip& zip) {
  return std::ranges::all_of(zip.names(), [](const std::string& name) { return name.ends_with(extension); });
}

std::vector<NamedTensor> parse_npz(pt2::Zip& zip) {
  std::vector<std::string> entries = zip.names();
  // So that arr_10 follows arr_9.
  std::ranges::sort(entries, {}, [](const std::string& name) { return std::pair(name.size(), name); });
  std::vector<NamedTensor> tensors;
  for (const std::string& entry : entries) {
    const std::string name = entry.substr(0, entry.size() - extension.size());
    tensors.push_back({name, parse_npy(zip.read(entry), fmt::format("array {}", name))});
  }
  return tensors;
}

void write_npz(const std::vector<NamedTensor>& tensors, const std::string& path) {
  ZipWriter zip(path);
  for (const auto& [name, tensor] : tensors)
    zip.add(name + std::string(extension), npy_header(tensor), tensor.data.view());
  zip.commit();
}

}  // namespace ingot::cmd
