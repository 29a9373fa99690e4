// The subcommands and their options. Each prints its results to stdout, and throws when it fails.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/driver/driver.h"

namespace ingot::cmd {

// A library, or the archives to make one from.
struct ModelArguments {
  std::vector<std::string> paths;  // Each is [NAME=]PATH.
  CompileOptions compile;
};

struct CallArguments {
  std::string entry;                // Empty for the only one, or else "forward".
  std::vector<std::string> inputs;  // Each is [NAME=]PATH.
  std::string weights_path;
  int threads = 0;
  uint64_t memory_limit = 0;
};

struct InspectArguments {
  bool json = false;
  bool verifies = false;
};

struct RunArguments {
  std::vector<std::string> outputs;
  std::vector<std::string> expected;
  std::string dump_path;
  double relative_tolerance = 1e-4;
  double absolute_tolerance = 1e-5;
};

struct BenchArguments {
  std::vector<std::string> dimensions;  // Each is NAME=SIZE.
  double seconds = 1;
  int64_t runs = 0;  // Replaces `seconds` unless it is 0.
  bool profile = false;
  std::string trace_path;
  std::string report_path;
  bool json = false;
};

void compile(const ModelArguments& model, const std::string& output_path);
void inspect(const ModelArguments& model, const InspectArguments& arguments);
void run(const ModelArguments& model, const CallArguments& call, const RunArguments& arguments);
void bench(const ModelArguments& model, const CallArguments& call, const BenchArguments& arguments);
void ops(bool of_onnx);

}  // namespace ingot::cmd
