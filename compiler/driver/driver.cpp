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

using toolchain::CpuLevel;

CpuLevel level_named(const std::string& name) {
  for (const CpuLevel level : {CpuLevel::v3, CpuLevel::v4}) {
    if (name == toolchain::to_string(level)) return level;
  }
  throw UserError("there is no CPU level '{}'; choose x86-64-v3 or x86-64-v4", name);
}

StateNames name_state(const std::vector<Source>& sources, const CompileOptions& options) {
  return name_state(sources, options.state_renamings,
                    {options.has_external_weights, options.custom_operators, options.returns_intermediates,
                     options.trusts_unguarded});
}

// `label` names its file among the emitted source.
ScheduledEntry schedule_entry(const std::string& name, Graph graph, const std::string& label,
                              const Device& device, SharedPreparation& preparation,
                              const CompileOptions& options) {
  remove_dead_code(graph);
  const auto row_dependence = find_row_dependence(graph);
  recognise_attention(graph);
  share_repeated_heads(graph);
  check_before_writing(graph);
  device.lower(graph);
  preparation.take_over(graph);
  if (!options.source_folder.empty())
    emit_source(options, fmt::format("graph_{}.txt", label), to_string(graph));
  options.begin_stage("scheduling");
  Target target = device.schedule_target();
  target.fuses = options.fuse;
  target.reuses_memory = options.reuses_memory;
  Program program = schedule(graph, target);
  ScheduledEntry entry{name, std::move(graph), std::move(program)};
  entry.row_dependence = row_dependence;
  return entry;
}

// The signature needs only the places of the prepared weights.
enum class Wanted : uint8_t { signature, everything };

Library build(const std::vector<Source>& sources, Device& device, const CompileOptions& options,
              Wanted wanted) {
  SharedPreparation preparation(options.has_external_weights);
  Library library;
  const StateNames names = name_state(sources, options);
  library.stated_names = names.stated;
  for (size_t i = 0; i < sources.size(); ++i) {
    options.begin_stage("reading " + sources[i].path);
    std::vector<Graph> graphs = pt2::import_programs(sources[i].path, options.warn, names.by_source[i]);
    const auto scheduled = [&](Graph& graph, const std::string& label) {
      return schedule_entry(sources[i].name, std::move(graph), label, device, preparation, options);
    };
    ScheduledEntry& entry = library.entries.emplace_back(scheduled(graphs[0], std::to_string(i)));
    for (size_t j = 1; j < graphs.size(); ++j) {
      entry.alternatives.push_back(scheduled(graphs[j], fmt::format("{}_{}", i, j)));
      entry.row_dependence = "the model does something else at some small sizes";
    }
  }
  if (options.has_external_weights) {
    library.entries.push_back(schedule_preparation(preparation, device));
    library.supplied.weights = preparation.layout();
  } else {
    library.weights.size = preparation.layout().bytes;
    if (wanted == Wanted::everything) prepare_weights(preparation, library.weights, options);
  }
  options.begin_stage("generating source");
  generate(library, device, options);
  return library;
}

}  // namespace

std::unique_ptr<Device> make_device(const CompileOptions& options) {
  if (options.device == "cuda" && options.has_external_weights) {
    throw UserError("external weights work only with --device cpu; a CUDA library holds its weights");
  }
  if (options.device == "cuda" && !options.custom_operators.empty()) {
    throw UserError("custom operators work only with --device cpu");
  }
  if (options.device == "cuda") return make_cuda_device(options.cuda_architectures);
  if (options.device != "cpu") throw UserError("there is no device '{}'", options.device);
  std::vector<CpuLevel> levels;
  std::ranges::transform(options.cpu_levels, std::back_inserter(levels), level_named);
  return make_cpu_device(levels);
}

void emit_source(const CompileOptions& options, const std::string& name, const std::string& text) {
  if (options.source_folder.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(options.source_folder, error);
  if (error) throw UserError("cannot create the folder '{}': {}", options.source_folder, error.message());
  write_file(options.source_folder + "/" + name, text);
}

void compile_to_file(const std::vector<Source>& sources, const CompileOptions& options,
                     const std::string& output_path) {
  const auto device = make_device(options);
  const Library library = build(sources, *device, options, Wanted::everything);
  options.begin_stage("compiling");
  const toolchain::Code code = device->compile(library.wrapper, options);
  options.begin_stage("linking");
  toolchain::link_library(code, library.weights, output_path);
}

std::string signature_of(const std::vector<Source>& sources, const CompileOptions& options) {
  return build(sources, *make_device(options), options, Wanted::signature).signature;
}

struct LoadedProgram::Parts {
  toolchain::LoadedCode code;
};

LoadedProgram::LoadedProgram(const std::vector<Source>& sources, const CompileOptions& options) {
  // Only the best level that this machine runs is worth compiling.
  CompileOptions local = options;
  std::ranges::sort(local.cpu_levels, std::greater());
  const auto best = std::ranges::find_if(local.cpu_levels, [](const std::string& name) {
    return level_named(name) <= toolchain::host_cpu_level();
  });
  if (best != local.cpu_levels.end()) local.cpu_levels = {std::string(*best)};

  const auto device = make_device(local);
  const Library library = build(sources, *device, local, Wanted::everything);
  options.begin_stage("compiling");
  parts_ = std::make_unique<Parts>(
      Parts{toolchain::LoadedCode(device->compile(library.wrapper, local), library.weights)});
}

LoadedProgram::~LoadedProgram() = default;

void* LoadedProgram::api_address() const { return parts_->code.api(); }

std::vector<std::string> supported_operators() { return aten::registry().names(); }

}  // namespace ingot
