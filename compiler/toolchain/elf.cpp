#include "compiler/toolchain/elf.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "compiler/support/error.h"
#include "compiler/toolchain/checksums.h"
#include "runtime/program.h"

namespace ingot::toolchain {
namespace {

// A header, and where the file holds it.
template <class T>
struct Placed {
  uint64_t offset;
  T value;

  void store(std::string& file) const { std::memcpy(&file[offset], &value, sizeof value); }
};

// The headers of a file. Everything that they describe lies inside it.
class Layout {
 public:
  Layout(std::string_view file, std::string path) : file_(file), path_(std::move(path)) {
    if (!is_elf(file)) throw UserError("'{}' is not a shared library", path_);
    const auto header = table<Elf64_Ehdr>(0, 1).front().value;
    if (header.e_ident[EI_CLASS] != ELFCLASS64 ||
        (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64)) {
      throw UserError("'{}' is not built for x86-64 or arm64", path_);
    }
    segments_ = table<Elf64_Phdr>(header.e_phoff, header.e_phnum);
    sections_ = table<Elf64_Shdr>(header.e_shoff, header.e_shnum);
    // The loader would map a segment past the end of the file, and the process would die on touching it.
    for (const auto& segment : segments_) range(segment.value.p_offset, segment.value.p_filesz);
    if (header.e_shstrndx < sections_.size()) names_ = content(sections_[header.e_shstrndx].value);
  }

  std::optional<Placed<Elf64_Shdr>> section(std::string_view name) const {
    for (const auto& section : sections_) {
      const std::string_view rest = names_.substr(std::min<size_t>(section.value.sh_name, names_.size()));
      if (rest.substr(0, rest.find('\0')) == name) return section;
    }
    return std::nullopt;
  }

  Placed<Elf64_Phdr> last_loaded_segment() const {
    const auto found = std::find_if(segments_.rbegin(), segments_.rend(),
                                    [](const auto& segment) { return segment.value.p_type == PT_LOAD; });
    INGOT_ASSERT(found != segments_.rend());
    return *found;
  }

  std::string_view content(const Elf64_Shdr& section) const {
    return section.sh_type == SHT_NOBITS ? file_.substr(0, 0) : range(section.sh_offset, section.sh_size);
  }

 private:
  std::string_view range(uint64_t offset, uint64_t size) const {
    if (offset > file_.size() || size > file_.size() - offset) {
      throw UserError("'{}' is damaged or cut short; copy or compile it again", path_);
    }
    return file_.substr(offset, size);
  }

  template <class T>
  std::vector<Placed<T>> table(uint64_t offset, uint16_t count) const {
    const std::string_view bytes = range(offset, count * sizeof(T));
    std::vector<Placed<T>> rows(count);
    for (size_t row = 0; row < count; ++row) {
      rows[row].offset = offset + row * sizeof(T);
      std::memcpy(&rows[row].value, &bytes[row * sizeof(T)], sizeof(T));
    }
    return rows;
  }

  std::string_view file_;
  std::string path_;
  std::vector<Placed<Elf64_Phdr>> segments_;
  std::vector<Placed<Elf64_Shdr>> sections_;
  std::string_view names_;
};

}  // namespace

bool is_elf(std::string_view file) { return file.starts_with(ELFMAG); }

std::optional<Bytes> read_section(const Bytes& file, std::string_view name, const std::string& path) {
  const Layout layout(file.view(), path);
  const auto section = layout.section(name);
  if (!section) return std::nullopt;
  const std::string_view content = layout.content(section->value);
  return file.slice(content.data() - file.data(), content.size());
}

// The section grows with the segment, so that `strip` keeps the weights.
FileRange add_weights_segment(std::string& library, uint64_t size) {
  const Layout layout(library, "the linker's output");
  auto segment = layout.last_loaded_segment();
  auto section = layout.section(weights_section);
  const auto location = layout.section(weights_location_section);
  INGOT_ASSERT(section && segment.value.p_flags == PF_R && segment.value.p_vaddr == section->value.sh_addr);
  INGOT_ASSERT(location && layout.content(location->value).size() == sizeof(rt::WeightsLocation));

  // Large weights can be mapped with huge pages, if their address and their offset agree on the boundaries.
  const uint64_t alignment = size >= 8 * huge_page_size ? huge_page_size : segment.value.p_align;
  const auto aligned = [&](uint64_t position) { return (position + alignment - 1) / alignment * alignment; };
  const FileRange range{aligned(library.size()), size + sizeof rt::weights_seal + sizeof(Checksums)};
  segment.value.p_vaddr = segment.value.p_paddr = section->value.sh_addr = aligned(section->value.sh_addr);
  segment.value.p_align = alignment;
  segment.value.p_offset = section->value.sh_offset = range.offset;
  segment.value.p_filesz = segment.value.p_memsz = section->value.sh_size = range.size;
  segment.store(library);
  section->store(library);
  const auto distance = static_cast<i64>(section->value.sh_addr - location->value.sh_addr);
  Placed<rt::WeightsLocation>{location->value.sh_offset, {distance, static_cast<i64>(size), 1}}.store(
      library);
  return range;
}

}  // namespace ingot::toolchain
