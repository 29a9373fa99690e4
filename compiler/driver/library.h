// A library between the compiler's stages.
#pragma once

#include <deque>

#include "compiler/codegen/wrapper.h"
#include "compiler/driver/driver.h"
#include "compiler/driver/shared_preparation.h"
#include "compiler/schedule/schedule.h"
#include "compiler/toolchain/link.h"

namespace ingot {

// Everything that differs between devices.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual std::vector<std::string> targets() const = 0;  // For the signature.
  virtual void lower(Graph& graph) const = 0;            // To the primitives that it has kernels for.
  virtual Target schedule_target() const = 0;
  virtual codegen::Backend& backend() = 0;

  // Compiles what the back end has generated, together with the wrapper.
  virtual toolchain::Code compile(toolchain::Source wrapper, const CompileOptions& options) = 0;
};

// Code that `runs_once` is made to compile quickly.
std::unique_ptr<Device> make_cpu_device(std::vector<toolchain::CpuLevel> levels, bool runs_once = false);
std::unique_ptr<Device> make_cuda_device(const std::vector<std::string>& names);  // Such as "sm_90".
std::unique_ptr<Device> make_device(const CompileOptions& options);

// Writes a file of --emit-source, if that is asked for.
void emit_source(const CompileOptions& options, const std::string& name, const std::string& text);

struct ScheduledEntry {
  std::string name;
  Graph graph;
  Program program;
  std::vector<codegen::StepDescription> steps = {};
  std::optional<std::string> row_dependence = "it is not proved";  // Why requests may not be joined.
  std::vector<ScheduledEntry> alternatives = {};  // For the sizes that its guards refuse, tried in order.
};

struct Library {
  std::deque<ScheduledEntry> entries;
  std::vector<codegen::StateBuffer> state;
  std::set<std::string> stated_names;  // Of state that the user has said is shared.
  toolchain::Weights weights;
  codegen::HostSupplied supplied;
  std::string signature;
  toolchain::Source wrapper;
};

// Lays out the entries' weights and state, and generates their routines, the signature and the wrapper.
void generate(Library& library, Device& device, const CompileOptions& options);

std::string signature_json(const Library& library, const Device& device, size_t kernel_count,
                           const CompileOptions& options);

ScheduledEntry schedule_preparation(const SharedPreparation& preparation, const Device& device);

// Runs, in this process, the preparation of weights that the library holds, and adds the results to
// `weights`.
void prepare_weights(const SharedPreparation& preparation, toolchain::Weights& weights,
                     const CompileOptions& options);

// Each weight starts on a GPU's cache line.
inline uint64_t aligned_for_weights(uint64_t offset) { return (offset + 127) / 128 * 128; }

inline uint64_t bytes_of(const Node& weight) {
  return (product(weight.shape) * byte_size(weight.dtype)).as_int().value_or(0);
}

}  // namespace ingot
