// Links objects, the runtime and the weights into a model's library, with the LLD that is linked in.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/support/bytes.h"
#include "compiler/toolchain/compile.h"

namespace ingot::toolchain {

// The code of a model. The runtime, and the hand-written kernels of each object's machine, are implied.
struct Code {
  std::vector<Object> objects;
  bool uses_cuda = false;  // Adds the CUDA part of the runtime.

  const std::string& architecture() const { return objects.front().architecture; }
};

struct WeightPiece {
  uint64_t offset;
  Bytes bytes;
};

// `size` bytes that are zero wherever no piece lies. Pieces do not overlap.
struct Weights {
  std::vector<WeightPiece> pieces;
  uint64_t size = 0;
};

// Writes a shared object that exports `ingot_api` and needs only glibc 2.28. The weights go, page-aligned,
// into a last read-only segment. On any failure a file that was at `path` stays as it was.
void link_library(const Code& code, const Weights& weights, const std::string& path);

}  // namespace ingot::toolchain
