// The host program of a library: for each entry point it binds sizes, checks guards, lays out the arena and
// calls routines. One wrapper serves all of a target's machines.
#pragma once

#include <set>

#include "compiler/codegen/bands.h"
#include "compiler/codegen/routine_table.h"

namespace ingot::codegen {

struct StateBuffer {
  std::string name;
  DType dtype;
  Shape shape;
  uint64_t initial_offset;  // In the weights.
  bool starts_zero;
  std::optional<Paging> paging;
};

// What the entry point that prepares external weights takes, and where its outputs go.
struct PreparedWeights {
  struct Input {
    std::vector<std::string> keys;
    DType dtype;
    Shape shape;
  };
  std::vector<Input> inputs;
  std::vector<uint64_t> output_offsets;
  uint64_t bytes = 0;
  std::set<std::string> state_dict;  // With the names that nothing reads.
};

// What a host must give when it creates a model.
struct HostSupplied {
  std::optional<PreparedWeights> weights;  // The last entry point added prepares them.
  std::set<std::string> operators;
};

struct EntryLinks {
  size_t next_alternative = 0, batched = 0;  // As in rt::Entry.
  std::optional<size_t> first_step = {};  // Only of alternatives and batched programs. Those are added last.
  bool is_batched = false;                // Its last input is the runtime's.
};

struct EntryPoint {
  std::string name;
  const Graph* graph;  // For its inputs, outputs and mutations.
  const Program* program;
  std::map<BufferId, uint64_t> places;  // A weight's offset, or a state's place among the library's.
  EntryLinks links = {};
  SmallestBand band = {};
};

struct StepDescription {
  std::string name;
  std::string source;
};

class Wrapper {
 public:
  explicit Wrapper(RoutineTable& routines) : routines_(routines) {}

  // Returns the steps that a profile of this entry point counts.
  std::vector<StepDescription> add(const EntryPoint& entry);

  std::string source(const std::vector<StateBuffer>& state, const std::string& signature,
                     const HostSupplied& supplied) const;

 private:
  RoutineTable& routines_;
  SourceText functions_;
  std::vector<std::string> entries_;  // The initialiser of each rt::Entry.
  size_t alternative_count_ = 0;
};

// Prints the functions `run` and `output_sizes` of one entry point.
std::vector<StepDescription> print_host_functions(const EntryPoint& entry, RoutineTable& table,
                                                  SourceText& out);

// As the host sees them.
DType type_of(const GraphInput& input, const Graph& graph);
DType type_of(const GraphOutput& output, const Graph& graph);
Shape shape_of(const GraphInput& input, const Graph& graph);
Shape shape_of(const GraphOutput& output, const Graph& graph);
bool is_mutated(const GraphInput& input, const Graph& graph);

}  // namespace ingot::codegen
