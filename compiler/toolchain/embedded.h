// The headers and libraries that the build stores inside the ingot binary.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/toolchain/link.h"

namespace ingot::toolchain {

// Both views are followed by a zero byte.
struct EmbeddedFile {
  std::string_view name;
  std::string_view content;
};

EmbeddedFile embedded_file(std::string_view name);

// Named by their paths in the repository.
std::vector<EmbeddedFile> embedded_headers();

// Libraries that have glibc's names and symbol versions but no code.
std::vector<EmbeddedFile> glibc_stubs(const Code& code);

// False if ingot was built where CUDA's headers were missing.
bool has_cuda_runtime();

// The static libraries that a model's objects are linked with.
struct Archives {
  std::vector<EmbeddedFile> whole;      // Every member is linked.
  std::vector<EmbeddedFile> on_demand;  // A member is linked if it is referred to.
};
Archives archives_for(const Code& code);

}  // namespace ingot::toolchain
