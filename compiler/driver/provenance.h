// What a library was made from, and how.
#pragma once

#include "compiler/driver/driver.h"
#include "compiler/support/bytes.h"

namespace ingot {

struct SourceFiles {
  std::string entry;
  std::vector<Bytes> files;  // The model, then any files of ONNX's external data, by first use.
};

// The signature's "build". It names no path and no time, so that builds are reproducible.
std::string build_json(const std::vector<SourceFiles>& sources, const CompileOptions& options);

}  // namespace ingot
