// Reads a zip archive through its central directory: PyTorch leaves the local headers' sizes zero.
#include "compiler/frontends/pt2/file/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

#include "compiler/frontends/pt2/file/cursor.h"
#include "compiler/frontends/pt2/limits.h"
#include "compiler/support/files.h"
#include "compiler/support/parallel.h"

namespace ingot::pt2 {
namespace {

constexpr const char* directory_name = "the zip directory";
constexpr uint16_t stored = 0;
constexpr uint16_t deflated = 8;
constexpr uint16_t encrypted_flag = 1;

struct Directory {
  uint64_t count;
  uint64_t offset;
};

[[noreturn]] void fail_as_truncated() {
  throw UserError("the file is truncated: it does not end with its zip directory. Copy or save it again");
}

void expect_signature(Cursor& cursor, std::string_view signature) {
  if (cursor.take(signature.size()) != signature)
    throw UserError("the file is damaged: a zip header is wrong");
}

// The fields of the trailer at `position`, which are as wide as `Count` and `Offset`.
template <class Count, class Offset>
Directory read_trailer(std::string_view file, size_t position, size_t fields_offset) {
  Cursor trailer(file, directory_name, position + fields_offset);
  const uint64_t count = trailer.read<Count>();
  const uint64_t size = trailer.read<Offset>();
  const uint64_t offset = trailer.read<Offset>();
  // Otherwise this is the trailer of an archive that is stored inside.
  if (offset + size != position) fail_as_truncated();
  return {count, offset};
}

Directory find_directory(std::string_view file) {
  constexpr size_t trailer_size = 22;
  constexpr size_t locator_size = 20;
  constexpr size_t longest_comment = 0xffff;
  const size_t start = file.size() - std::min(file.size(), trailer_size + longest_comment);
  const size_t found = file.substr(start).rfind("PK\5\6");
  if (found == std::string_view::npos || start + found + trailer_size > file.size()) fail_as_truncated();
  const size_t position = start + found;
  if (position < locator_size || !file.substr(position - locator_size).starts_with("PK\6\7")) {
    return read_trailer<uint16_t, uint32_t>(file, position, 10);
  }
  const auto wide = Cursor(file, directory_name, position - locator_size + 8).read<uint64_t>();
  if (wide > position || !file.substr(wide).starts_with("PK\6\6")) fail_as_truncated();
  return read_trailer<uint64_t, uint64_t>(file, wide, 32);
}

const Bytef* as_bytes(const char* data) { return reinterpret_cast<const Bytef*>(data); }

std::optional<Bytes> inflated(std::string_view input, uint64_t size) {
  constexpr uint64_t step = uint64_t{1} << 30;  // zlib counts in 32 bits.
  std::string output(size, '\0');
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  stream.next_in = as_bytes(std::to_address(input.begin()));
  stream.next_out = reinterpret_cast<Bytef*>(output.data());
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min(step, input.size() - stream.total_in);
    stream.avail_out = std::min(step, size - stream.total_out);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const bool is_whole = status == Z_STREAM_END && stream.total_out == size;
  inflateEnd(&stream);
  if (!is_whole) return std::nullopt;
  return Bytes(std::move(output));
}

// Weights make up most of a compile's bytes, so large entries are summed in parallel pieces.
uint32_t checksum_of(const Bytes& content) {
  constexpr size_t piece_size = size_t{1} << 20;
  if (content.size() <= 2 * piece_size) return crc32_z(0, as_bytes(content.data()), content.size());
  const auto piece = [&](size_t i) { return content.slice(i * piece_size, piece_size); };
  std::vector<uLong> sums((content.size() + piece_size - 1) / piece_size);
  for_each_in_parallel(sums.size(),
                       [&](size_t i) { sums[i] = crc32_z(0, as_bytes(piece(i).data()), piece(i).size()); });
  uLong total = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    total = crc32_combine(total, sums[i], static_cast<z_off_t>(piece(i).size()));
  }
  return total;
}

}  // namespace

Zip::Zip(const Bytes& file) : Zip(file, limits::free_bytes + limits::growth * file.size()) {}

Zip::Zip(Bytes file, uint64_t allowance) : file_(std::move(file)), allowance_(allowance) {
  const Directory directory = find_directory(file_.view());
  Cursor cursor(file_.view(), directory_name, directory.offset);
  for (uint64_t i = 0; i < directory.count; ++i) {
    expect_signature(cursor, "PK\1\2");
    Entry entry;
    cursor.take(4);
    entry.flags = cursor.read<uint16_t>();
    entry.method = cursor.read<uint16_t>();
    cursor.take(4);
    entry.checksum = cursor.read<uint32_t>();
    entry.stored_size = cursor.read<uint32_t>();
    entry.size = cursor.read<uint32_t>();
    const auto name_size = cursor.read<uint16_t>();
    const auto extras_size = cursor.read<uint16_t>();
    const auto comment_size = cursor.read<uint16_t>();
    cursor.take(8);
    entry.header_offset = cursor.read<uint32_t>();
    std::string name(cursor.take(name_size));
    std::ranges::replace(name, '\\', '/');  // Some Windows tools write these.
    read_wide_fields(cursor.take(extras_size), entry);
    cursor.take(comment_size);
    entries_.insert_or_assign(std::move(name), entry);
  }
}

void Zip::read_wide_fields(std::string_view extras, Entry& entry) {
  constexpr uint16_t zip64_tag = 1;
  Cursor cursor(extras, directory_name);
  while (cursor.rest().size() >= 4) {
    const auto tag = cursor.read<uint16_t>();
    Cursor fields(cursor.take(cursor.read<uint16_t>()), directory_name);
    if (tag != zip64_tag) continue;
    for (uint64_t* field : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (*field == UINT32_MAX) *field = fields.read<uint64_t>();
    }
  }
}

std::vector<std::string> Zip::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& entry : entries_) names.push_back(entry.first);
  return names;
}

std::optional<std::string> Zip::folder_with(std::string_view name) const {
  std::optional<std::string> outermost;
  for (const auto& [path, entry] : entries_) {
    if (!path.ends_with(name)) continue;
    std::string folder = path.substr(0, path.size() - name.size());
    if (!folder.empty() && !folder.ends_with('/')) continue;
    if (!outermost || folder.size() < outermost->size()) outermost = std::move(folder);
  }
  return outermost;
}

Bytes Zip::read(std::string_view name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw UserError("the file is damaged: it has no entry '{}'", name);
  Entry& entry = found->second;
  if (entry.content) return *entry.content;
  const Bytes content = extract(name, entry);
  // `torch.serialization.set_crc32_options(False)` leaves the checksums zero.
  if (entry.checksum != 0 && entry.checksum != checksum_of(content)) {
    throw UserError("the file is damaged: entry '{}' fails its checksum. Copy or save it again", name);
  }
  note_reading(content.size());
  return entry.content.emplace(content);
}

Bytes Zip::extract(std::string_view name, const Entry& entry) {
  if ((entry.flags & encrypted_flag) != 0) throw UserError("entry '{}' is encrypted", name);
  if (entry.size > allowance_) {
    throw UserError(
        "entry '{}' holds {} bytes, too many for an archive of this size. Zip it without compression", name,
        entry.size);
  }
  allowance_ -= entry.size;
  Cursor cursor(file_.view(), "a zip entry", entry.header_offset);
  expect_signature(cursor, "PK\3\4");
  cursor.take(22);
  const auto name_size = cursor.read<uint16_t>();
  cursor.take(name_size + cursor.read<uint16_t>());
  const size_t offset = file_.size() - cursor.rest().size();
  const std::string_view data = cursor.take(entry.stored_size);
  if (entry.method == stored && entry.size == entry.stored_size) {
    // Before PyTorch 2.8, and after zipping again, entries are not aligned for the tensors in them.
    const bool is_aligned = reinterpret_cast<uintptr_t>(data.data()) % alignof(int64_t) == 0;
    return is_aligned ? file_.slice(offset, data.size()) : Bytes(std::string(data));
  }
  if (entry.method != stored && entry.method != deflated) {
    throw UserError("entry '{}' uses zip compression method {}; only stored and deflated entries can be read",
                    name, entry.method);
  }
  if (auto content = inflated(data, entry.size)) return *content;
  throw UserError("the file is damaged: entry '{}' cannot be inflated", name);
}

}  // namespace ingot::pt2
