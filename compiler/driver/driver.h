// What the commands ask of the compiler.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compiler/targets/options.h"

namespace ingot {

// One exported program or ONNX model, which becomes the entry point `name`. No two in a library have the same
// name.
struct Source {
  std::string name = "forward";
  std::string path;
};

struct CompileOptions {
  TargetOptions target;
  std::string source_folder;  // Where to keep the generated source and the IR, if not empty.
  bool fuse = true;
  bool reuses_memory = true;
  int quantised_bits = 0;                       // 4 or 8 to quantise the weights.
  bool has_external_weights = false;            // The host gives the state dict when it creates a model.
  std::vector<std::string> custom_operators;    // "mylib::shrink": the host gives a function for each.
  bool returns_intermediates = false;           // Every exported node's tensors become further outputs.
  bool trusts_unguarded = false;                // Takes dynamic sizes from files of PyTorch before 2.9.
  std::vector<std::string> state_renamings;     // Each is ENTRY:OLD=NEW, for a buffer or a module above it.
  std::map<std::string, std::string> metadata;  // The user's own, for the signature.

  std::function<void(const std::string&)> warn = [](const std::string&) {};
  std::function<void(const std::string&)> begin_stage = [](const std::string&) {};  // For progress.
  std::function<void(const std::string&)> explain = {};  // If set, it gets a line on each choice of a kernel.
};

// Replaces `output_path` only when the library is whole.
void compile_to_file(const std::vector<Source>& sources, const CompileOptions& options,
                     const std::string& output_path);

// The signature JSON that `compile_to_file` would give its library.
std::string signature_of(const std::vector<Source>& sources, const CompileOptions& options);

// A library compiled into this process, for this machine.
class LoadedProgram {
 public:
  LoadedProgram(const std::vector<Source>& sources, const CompileOptions& options);
  LoadedProgram(const LoadedProgram&) = delete;
  LoadedProgram& operator=(const LoadedProgram&) = delete;
  ~LoadedProgram();

  void* api_address() const;  // Of `ingot_api`.

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

std::vector<std::string> supported_operators();
std::vector<std::string> supported_onnx_operators();

}  // namespace ingot
