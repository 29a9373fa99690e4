#include "compiler/toolchain/link.h"

#include <lld/Common/Driver.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/toolchain/elf.h"
#include "compiler/toolchain/embedded.h"
#include "compiler/toolchain/llvm_setup.h"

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
  for (const EmbeddedFile& stub : glibc_stubs()) arguments.push_back(folder.add(stub));
  for (const EmbeddedFile& archive : archives.on_demand) arguments.push_back(folder.add(archive));
  run_lld(arguments);
  return std::string(map_file(output).view());
}

}  // namespace

void link_library(const Code& code, const Weights& weights, const std::string& path) {
  AtomicFile file(path, AtomicFile::Mode::executable);
  std::string library = link_code(code, path);
  const FileRange segment = add_weights_segment(library, weights.size);
  file.append(library);

  std::vector<WeightPiece> pieces = weights.pieces;
  std::erase_if(pieces, [](const WeightPiece& piece) { return piece.bytes.size() == 0; });
  std::ranges::sort(pieces, {}, &WeightPiece::offset);
  for (const WeightPiece& piece : pieces) {
    file.pad_to(segment.offset + piece.offset);
    file.append(piece.bytes.view());
  }
  file.pad_to(segment.offset + segment.size);
  file.commit();
}

}  // namespace ingot::toolchain
