// A library between the compiler's stages.
#pragma once

#include <deque>
#include <nlohmann/json_fwd.hpp>

#include "compiler/codegen/wrapper.h"
#include "compiler/driver/driver.h"
#include "compiler/driver/shared_preparation.h"
#include "compiler/targets/target.h"

namespace ingot {

// Writes a file of --emit-source, if that is asked for.
void emit_source(const CompileOptions& options, const std::string& name, const std::string& text);

struct ScheduledEntry {
  std::string name;
  Graph graph;
  Program program;
  std::vector<codegen::StepDescription> steps = {};
  std::optional<std::string> row_dependence = "it is not proved";  // Why requests may not be joined.
  std::vector<ScheduledEntry> alternatives = {};  // For the sizes that its guards refuse, tried in order.
  std::vector<ScheduledEntry> batched = {};       // For many states at once, if there is such a program.
  std::string why_unbatched = "it has no state";
};

struct Library {
  std::deque<ScheduledEntry> entries;
  std::vector<codegen::StateBuffer> state;
  std::set<std::string> stated_names;  // Of state that the user has said is shared.
  toolchain::Weights weights;
  codegen::HostSupplied supplied;
  std::string build;  // As JSON. Empty for code that stays in this process.
  std::string signature;
  std::string wrapper;
};

// Lays out the entries' weights and state, and generates their routines, the signature and the wrapper.
void generate(Library& library, Target& target, const CompileOptions& options);

// Compiles what `generate` made.
toolchain::Code compile(const Library& library, Target& target, const CompileOptions& options);

// The entry point's "steps" in the signature.
nlohmann::ordered_json steps_json(const ScheduledEntry& entry);

std::string signature_json(const Library& library, const Target& target, const CompileOptions& options);

ScheduledEntry schedule_preparation(const SharedPreparation& preparation, const Target& target);

// Runs, in this process, the preparation of weights that the library holds, and adds the results to
// `weights`.
void prepare_weights(const SharedPreparation& preparation, toolchain::Weights& weights,
                     const CompileOptions& options);

// Each weight starts on a GPU's cache line.
inline uint64_t aligned_for_weights(uint64_t offset) { return (offset + 127) / 128 * 128; }

inline uint64_t bytes_of(const Node& weight) {
  return storage_bytes(product(weight.shape), weight.dtype).as_int().value_or(0);
}

}  // namespace ingot
