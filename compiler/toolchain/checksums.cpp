#include "compiler/toolchain/checksums.h"

#include <cstring>

#include "compiler/support/error.h"
#include "compiler/toolchain/elf.h"

namespace ingot::toolchain {

Checksum::Value checksum_of_code(const Bytes& library, const std::string& path) {
  Checksum sum;
  for (const char* name : {".text", ".rodata", ".data", ".data.rel.ro", ".plt", ".ingot.signature"})
    sum.add(read_section(library, name, path).value_or(Bytes()).view());
  return sum.value();
}

void verify_checksums(const Bytes& library, const std::string& path) {
  const auto refuse = [&](const char* part) {
    throw UserError("'{}' has damaged {}; copy or compile it again", path, part);
  };
  const Bytes section = read_section(library, weights_section, path).value_or(Bytes());
  Checksums stored{};
  if (section.size() < sizeof stored) refuse("weights");
  const std::string_view weights = section.view().substr(0, section.size() - sizeof stored);
  std::memcpy(&stored, section.data() + weights.size(), sizeof stored);
  Checksum sum;
  sum.add(weights);
  if (sum.value() != stored.weights) refuse("weights");
  if (checksum_of_code(library, path) != stored.code) refuse("code");
}

}  // namespace ingot::toolchain
