// The pipeline.
#include "compiler/driver/driver.h"

#include <algorithm>
#include <filesystem>

#include "compiler/driver/library.h"
#include "compiler/driver/state_names.h"
#include "compiler/frontends/aten/registry.h"
#include "compiler/frontends/pt2/importer.h"
#include "compiler/passes/independent_rows.h"
#include "compiler/passes/passes.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/toolchain/jit.h"

namespace ingot {
namespace {

StateNames name_state(const std::vector<Source>& sources, const CompileOptions& options) {
  return name_state(sources, options.state_renamings,
                    {options.has_external_weights, options.custom_operators, options.returns_intermediates,
                     options.trusts_unguarded});
}

// The signature needs only the places of the prepared weights.
enum class Wanted : uint8_t { signature, everything };

// Verifies the graph after each stage, and keeps it for --emit-source.
class Stages {
 public:
  Stages(const CompileOptions& options, std::string label) : options_(options), label_(std::move(label)) {}

  void end(std::string_view stage, const Graph& graph) {
    verify(graph, stage);
    keep(stage, graph);
  }

  void keep(std::string_view stage, const auto& ir) {
    if (!options_.source_folder.empty())
      emit_source(options_, fmt::format("entry_{}.{}.{}.txt", label_, ++count_, stage), to_string(ir));
  }

 private:
  const CompileOptions& options_;
  std::string label_;
  int count_ = 0;
};

// Work on weights alone gets no kernel here, since the preparation runs on the host. Only once the other
// kernels have packed their weights is it known which of that work is left to run time after all.
void lower(Graph& graph, const Target& target, const CompileOptions& options) {
  target.before_selection(graph);
  for (const auto find_exempt : {find_static_nodes, find_prepared_nodes})
    select_kernels(graph, target.implementations(), target.machines(), find_exempt, options.explain);
  pack_small_codes(graph);
  target.after_selection(graph);
}

// `label` names its files among the emitted source.
ScheduledEntry schedule_entry(const std::string& name, Graph graph, const std::string& label,
                              const Target& target, SharedPreparation& preparation,
                              const CompileOptions& options) {
  Stages stages(options, label);
  remove_dead_code(graph);
  stages.end("imported", graph);
  const auto row_dependence = find_row_dependence(graph);
  if (options.quantised_bits != 0) quantise_weights(graph, options.quantised_bits);
  recognise_attention(graph);
  share_repeated_heads(graph);
  check_before_writing(graph);
  stages.end("rewritten", graph);
  lower(graph, target, options);
  stages.end("lowered", graph);
  preparation.take_over(graph);
  stages.end("prepared", graph);
  options.begin_stage("scheduling");
  ScheduleOptions scheduling = target.schedule_options();
  scheduling.fuses = options.fuse;
  scheduling.reuses_memory = options.reuses_memory;
  Program program = schedule(graph, scheduling);
  stages.keep("scheduled", program);
  ScheduledEntry entry{name, std::move(graph), std::move(program)};
  entry.row_dependence = row_dependence;
  return entry;
}

Library build(const std::vector<Source>& sources, Target& target, const CompileOptions& options,
              Wanted wanted) {
  SharedPreparation preparation(options.has_external_weights);
  Library library;
  const StateNames names = name_state(sources, options);
  library.stated_names = names.stated;
  for (size_t i = 0; i < sources.size(); ++i) {
    options.begin_stage("reading " + sources[i].path);
    pt2::ImportOptions importing = names.by_source[i];
    importing.costs = &target.machines().costs();
    std::vector<Graph> graphs = pt2::import_programs(sources[i].path, options.warn, importing);
    const auto scheduled = [&](Graph& graph, const std::string& label) {
      return schedule_entry(sources[i].name, std::move(graph), label, target, preparation, options);
    };
    ScheduledEntry& entry = library.entries.emplace_back(scheduled(graphs[0], std::to_string(i)));
    for (size_t j = 1; j < graphs.size(); ++j) {
      entry.alternatives.push_back(scheduled(graphs[j], fmt::format("{}_{}", i, j)));
      entry.row_dependence = "the model does something else at some small sizes";
    }
  }
  if (options.has_external_weights) {
    library.entries.push_back(schedule_preparation(preparation, target));
    library.supplied.weights = preparation.layout();
  } else {
    library.weights.size = preparation.layout().bytes;
    if (wanted == Wanted::everything) prepare_weights(preparation, library.weights, options);
  }
  options.begin_stage("generating source");
  generate(library, target, options);
  return library;
}

}  // namespace

void emit_source(const CompileOptions& options, const std::string& name, const std::string& text) {
  if (options.source_folder.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(options.source_folder, error);
  if (error) throw UserError("cannot create the folder '{}': {}", options.source_folder, error.message());
  write_file(options.source_folder + "/" + name, text);
}

void compile_to_file(const std::vector<Source>& sources, const CompileOptions& options,
                     const std::string& output_path) {
  const auto target = make_target(options.target);
  const Library library = build(sources, *target, options, Wanted::everything);
  options.begin_stage("compiling");
  const toolchain::Code code = compile(library, *target, options);
  options.begin_stage("linking");
  toolchain::link_library(code, library.weights, output_path);
}

std::string signature_of(const std::vector<Source>& sources, const CompileOptions& options) {
  return build(sources, *make_target(options.target), options, Wanted::signature).signature;
}

struct LoadedProgram::Parts {
  toolchain::LoadedCode code;
};

LoadedProgram::LoadedProgram(const std::vector<Source>& sources, const CompileOptions& options) {
  const auto target = make_target(options.target, Audience::this_process);
  const Library library = build(sources, *target, options, Wanted::everything);
  options.begin_stage("compiling");
  parts_ = std::make_unique<Parts>(
      Parts{toolchain::LoadedCode(compile(library, *target, options), library.weights)});
}

LoadedProgram::~LoadedProgram() = default;

void* LoadedProgram::api_address() const { return parts_->code.api(); }

std::vector<std::string> supported_operators() {
  std::vector<std::string> names = aten::registry().names();
  std::erase_if(names,
                [](const std::string& name) { return name.starts_with("ingot::"); });  // The importer's own.
  return names;
}

}  // namespace ingot
