#include "compiler/toolchain/link.h"

#include <lld/Common/Driver.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/toolchain/checksums.h"
#include "compiler/toolchain/elf.h"
#include "compiler/toolchain/embedded.h"
#include "compiler/toolchain/llvm_setup.h"
#include "runtime/program.h"

LLD_HAS_DRIVER(elf)

namespace ingot::toolchain {
namespace {

constexpr std::string_view linker_script = R"(
VERSION { { global: ingot_api; local: *; }; }
EXTERN(ingot_api ingot_weights)
SECTIONS { .ingot.weights : { *(.ingot.weights) } } INSERT AFTER .bss;
)";

// LLD works only on files. They last for the few milliseconds of a link.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::string& output) {
    const char* chosen = std::getenv("TMPDIR");
    const std::string beside_output = output.substr(0, output.rfind('/') + 1) + ".";
    for (const char* parent : {chosen, "/tmp", beside_output.c_str()}) {
      if (parent == nullptr || *parent == '\0') continue;
      // A leading "./" keeps LLD from reading the name as an option.
      folder_ = fmt::format("{}{}/ingot-XXXXXX", *parent == '/' ? "" : "./", parent);
      if (mkdtemp(folder_.data()) != nullptr) return;
    }
    throw UserError("cannot create a temporary folder: {}; set TMPDIR to a writable one",
                    std::strerror(errno));
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    for (const std::string& file : files_) unlink(file.c_str());
    rmdir(folder_.c_str());
  }

  std::string path_for(std::string_view name) {
    return files_.emplace_back(fmt::format("{}/{}", folder_, name));
  }

  std::string add(const EmbeddedFile& file) {
    std::string path = path_for(file.name);
    write_file(path, file.content);
    return path;
  }

 private:
  std::string folder_;
  std::vector<std::string> files_;
};

void run_lld(const std::vector<std::string>& arguments) {
  std::vector<const char*> pointers(arguments.size());
  std::ranges::transform(arguments, pointers.begin(), [](const std::string& text) { return text.c_str(); });
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const auto lock = own_llvm();
  if (lld::lldMain(pointers, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode == 0) return;
  for (const int cause : {ENOSPC, EDQUOT, EFBIG}) {
    if (messages.find(std::strerror(cause)) != std::string::npos) {
      throw UserError("cannot write a temporary file: {}; TMPDIR chooses their folder", std::strerror(cause));
    }
  }
  throw InternalError(
      fmt::format("the model does not link (runtime/link/glibc.txt lists what it may call):\n{}", messages));
}

std::string link_code(const Code& code, const std::string& destination) {
  ScratchFolder folder(destination);
  const std::string output = folder.path_for("model.so");
  // Output is not mapped, because a full disk would then be a SIGBUS.
  std::vector<std::string> arguments = {"ld.lld",
                                        "-shared",
                                        "-zdefs",
                                        "-znow",
                                        "--gc-sections",
                                        "--as-needed",
                                        "--eh-frame-hdr",
                                        "--hash-style=gnu",
                                        "--threads=1",
                                        "--no-mmap-output-file",
                                        "-o",
                                        output,
                                        folder.add({"model.ld", linker_script})};
  for (size_t index = 0; index < code.objects.size(); ++index) {
    arguments.push_back(folder.add({fmt::format("{}.o", index), code.objects[index].code.view()}));
  }
  const Archives archives = archives_for(code);
  arguments.emplace_back("--whole-archive");
  for (const EmbeddedFile& archive : archives.whole) arguments.push_back(folder.add(archive));
  arguments.emplace_back("--no-whole-archive");
  for (const EmbeddedFile& stub : glibc_stubs(code)) arguments.push_back(folder.add(stub));
  for (const EmbeddedFile& archive : archives.on_demand) arguments.push_back(folder.add(archive));
  run_lld(arguments);
  return std::string(map_file(output).view());
}

// Writes whole huge pages at a time. The page cache then holds the file in huge pages, where its file system
// can, and a model that streams its weights misses the TLB far less.
class HugePageWriter {
 public:
  explicit HugePageWriter(AtomicFile& file) : file_(file) {}

  void append(std::string_view content) {
    while (!content.empty()) {
      const std::string_view part = content.substr(0, huge_page_size - size_ % huge_page_size);
      content.remove_prefix(part.size());
      size_ += part.size();
      if (part.size() == huge_page_size) {
        file_.append(part);
        continue;
      }
      pending_ += part;
      if (size_ % huge_page_size == 0) flush();
    }
  }

  void pad_to(uint64_t size) {
    if (size - size_ < huge_page_size) return append(std::string(size - size_, '\0'));
    flush();
    file_.pad_to(size_ = size);
  }

  void flush() {
    file_.append(pending_);
    pending_.clear();
  }

 private:
  AtomicFile& file_;
  std::string pending_;
  uint64_t size_ = 0;
};

}  // namespace

void link_library(const Code& code, const Weights& weights, const std::string& path) {
  AtomicFile file(path, AtomicFile::Mode::executable);
  std::string library = link_code(code, path);
  const Checksum::Value code_sum = checksum_of_code(Bytes(library), path);
  const FileRange segment = add_weights_segment(library, weights.size);
  HugePageWriter writer(file);
  writer.append(library);

  std::vector<WeightPiece> pieces = weights.pieces;
  std::erase_if(pieces, [](const WeightPiece& piece) { return piece.bytes.size() == 0; });
  std::ranges::sort(pieces, {}, &WeightPiece::offset);
  pieces.push_back({weights.size, Bytes(std::string(rt::weights_seal, sizeof rt::weights_seal))});
  Checksum sum;
  uint64_t end = 0;
  for (const WeightPiece& piece : pieces) {
    writer.pad_to(segment.offset + piece.offset);
    sum.add_zeros(piece.offset - end);
    end = piece.offset + piece.bytes.size();
    // Summed while it is in the cache.
    for (size_t start = 0; start < piece.bytes.size(); start += huge_page_size) {
      const std::string_view part = piece.bytes.view().substr(start, huge_page_size);
      writer.append(part);
      sum.add(part);
    }
  }
  const Checksums checksums{code_sum, sum.value()};
  writer.append({reinterpret_cast<const char*>(&checksums), sizeof checksums});
  writer.flush();
  file.commit();
}

}  // namespace ingot::toolchain
