// The pipeline.
#include "compiler/driver/driver.h"

#include <algorithm>
#include <filesystem>
#include <future>

#include "compiler/driver/library.h"
#include "compiler/driver/provenance.h"
#include "compiler/driver/state_names.h"
#include "compiler/frontends/aten/registry.h"
#include "compiler/frontends/onnx/importer.h"
#include "compiler/frontends/pt2/importer.h"
#include "compiler/passes/batched_states.h"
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

// A signature needs only the places of the prepared weights, and code in memory no record of its sources.
enum class Wanted : uint8_t { signature, code_in_memory, file };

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

class EntryScheduler {
 public:
  EntryScheduler(const Target& target, SharedPreparation& preparation, const CompileOptions& options)
      : target_(target), preparation_(preparation), options_(options) {}

  // The first graph is the entry point's own, and the others its alternatives. `label` names their files
  // among the emitted source.
  ScheduledEntry run(const std::string& name, std::vector<Graph> graphs, const std::string& label) const {
    ScheduledEntry entry = schedule_one(name, std::move(graphs[0]), label, /*tries_batching=*/true);
    for (size_t i = 1; i < graphs.size(); ++i) {
      entry.alternatives.push_back(
          schedule_one(name, std::move(graphs[i]), fmt::format("{}_{}", label, i), false));
      entry.row_dependence = "the model does something else at some small sizes";
    }
    return entry;
  }

 private:
  ScheduledEntry schedule_one(const std::string& name, Graph graph, const std::string& label,
                              bool tries_batching) const {
    Stages stages(options_, label);
    stages.end("imported", graph);
    const auto row_dependence = find_row_dependence(graph);
    if (options_.quantised_bits != 0) quantise_weights(graph, options_.quantised_bits);
    recognise_attention(graph);
    share_repeated_heads(graph);
    const bool has_state =
        std::ranges::any_of(graph.body.nodes, [&](NodeId id) { return graph[id].is<prim::State>(); });
    const auto original = tries_batching && has_state ? std::optional(graph) : std::nullopt;
    ScheduledEntry entry = finish(name, std::move(graph), stages);
    entry.row_dependence = row_dependence;
    if (original) add_batched(entry, *original, label + "_batched");
    return entry;
  }

  void add_batched(ScheduledEntry& entry, const Graph& one, const std::string& label) const {
    Stages stages(options_, label);
    const auto copies_states = [](const Buffer& buffer) {
      return buffer.kind != Buffer::Kind::state && spans_all_states(buffer.shape);
    };
    try {
      ScheduledEntry batched = finish(entry.name, with_batched_states(one), stages);
      if (std::ranges::any_of(batched.program.buffers, copies_states))
        throw UserError("it reads a buffer's old value after it has written the new one");
      entry.batched.push_back(std::move(batched));
    } catch (const UserError& error) {
      entry.why_unbatched = error.what();
    }
  }

  ScheduledEntry finish(const std::string& name, Graph graph, Stages& stages) const {
    check_before_writing(graph);
    undo_before_refusing(graph);
    stages.end("rewritten", graph);
    lower(graph, target_, options_);
    stages.end("lowered", graph);
    preparation_.take_over(graph);
    stages.end("prepared", graph);
    options_.begin_stage("scheduling");
    ScheduleOptions scheduling = target_.schedule_options();
    scheduling.fuses = options_.fuse;
    scheduling.reuses_memory = options_.reuses_memory;
    Program program = schedule(graph, scheduling);
    stages.keep("scheduled", program);
    return {name, std::move(graph), std::move(program)};
  }

  const Target& target_;
  SharedPreparation& preparation_;
  const CompileOptions& options_;
};

std::vector<Graph> import_source(const std::string& path, const CompileOptions& options,
                                 const pt2::ImportOptions& importing, std::vector<Bytes>& files) {
  files.push_back(map_file(path));
  if (!onnx::is_model(files[0].view())) return pt2::import_programs(path, options.warn, importing);
  if (options.has_external_weights)
    throw UserError("{}: the weights of an ONNX model cannot be external", path);
  std::vector<Graph> graphs;
  graphs.push_back(onnx::import_model(path, {options.returns_intermediates, importing.costs, &files}));
  return graphs;
}

// All entry points share the state, so its layout is chosen for them together.
void settle_state(std::vector<std::vector<Graph>>& by_source, const Costs& costs) {
  std::vector<Graph*> graphs;
  for (std::vector<Graph>& own : by_source) {
    for (Graph& graph : own) graphs.push_back(&graph);
  }
  for (Graph* graph : graphs) remove_dead_code(*graph);
  if (costs.paged_cache_bytes > 0) page_caches(graphs, costs.paged_cache_bytes);
}

Library build(const std::vector<Source>& sources, Target& target, const CompileOptions& options,
              Wanted wanted) {
  SharedPreparation preparation(options.has_external_weights);
  Library library;
  const StateNames names = name_state(sources, options);
  library.stated_names = names.stated;
  std::vector<SourceFiles> files;
  std::vector<std::vector<Graph>> graphs;
  for (size_t i = 0; i < sources.size(); ++i) {
    files.push_back({sources[i].name, {}});
    options.begin_stage("reading " + sources[i].path);
    pt2::ImportOptions importing = names.by_source[i];
    importing.costs = &target.machines().costs();
    graphs.push_back(import_source(sources[i].path, options, importing, files[i].files));
  }
  settle_state(graphs, target.machines().costs());
  for (size_t i = 0; i < sources.size(); ++i) {
    library.entries.push_back(EntryScheduler(target, preparation, options)
                                  .run(sources[i].name, std::move(graphs[i]), std::to_string(i)));
  }
  auto record =
      std::async([&] { return wanted == Wanted::code_in_memory ? "" : build_json(files, options); });
  if (options.has_external_weights) {
    library.entries.push_back(schedule_preparation(preparation, target));
    library.supplied.weights = preparation.layout();
  } else {
    library.weights.size = preparation.layout().bytes;
    if (wanted != Wanted::signature) prepare_weights(preparation, library.weights, options);
  }
  options.begin_stage("generating source");
  library.build = record.get();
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
  const Library library = build(sources, *target, options, Wanted::file);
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
  Library library = build(sources, *target, options, Wanted::code_in_memory);
  options.begin_stage("compiling");
  const toolchain::Code code = compile(library, *target, options);
  parts_ = std::make_unique<Parts>(Parts{toolchain::LoadedCode(code, std::move(library.weights))});
}

LoadedProgram::~LoadedProgram() = default;

void* LoadedProgram::api_address() const { return parts_->code.api(); }

std::vector<std::string> supported_onnx_operators() { return onnx::operator_names(); }

std::vector<std::string> supported_operators() {
  std::vector<std::string> names = aten::registry().names();
  std::erase_if(names,
                [](const std::string& name) { return name.starts_with("ingot::"); });  // The importer's own.
  return names;
}

}  // namespace ingot
