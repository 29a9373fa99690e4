// ingot inspect
#include <fmt/format.h>

#include <algorithm>

#include "cmd/commands.h"
#include "cmd/log.h"
#include "cmd/paths.h"
#include "cmd/signature.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/toolchain/checksums.h"
#include "compiler/toolchain/elf.h"

namespace ingot::cmd {
namespace {

std::string read_signature(const ModelArguments& model) {
  if (!is_library(model.paths)) return signature_of(sources_of(model.paths), model.compile);
  const std::string& path = model.paths[0];
  const std::optional<Bytes> section = toolchain::read_section(map_file(path), ".ingot.signature", path);
  if (!section) throw UserError("{} was not made by `ingot compile`", path);
  return std::string(section->view().substr(0, section->view().find('\0')));
}

// Two aligned columns under a heading.
template <class Item, class Describe>
void print_section(const char* heading, const std::vector<Item>& items, Describe describe) {
  if (items.empty()) return;
  constexpr size_t widest = 48;
  size_t width = 0;
  for (const Item& item : items) width = std::max(width, std::min(describe(item).text.size(), widest));
  fmt::print("  {}\n", heading);
  for (const Item& item : items) {
    const auto [left, right] = describe(item);
    fmt::print("    {:{}}{}\n", left, right.empty() ? 0 : width, right.empty() ? "" : "  " + right);
  }
}

Sourced describe_leaf(const Leaf& leaf) {
  if (!leaf.is_tensor()) return {leaf.name, leaf.kind};
  return {leaf.name, fmt::format("{}[{}]{}", name_of(leaf.dtype), fmt::join(leaf.shape, ", "),
                                 leaf.is_mutated ? ", mutated" : "")};
}

Sourced describe_dimension(const Dimension& dimension) {
  std::string range = dimension.min ? fmt::format("at least {}", *dimension.min) : "any";
  if (dimension.max) {
    range = dimension.min ? fmt::format("{} to {}", *dimension.min, *dimension.max)
                          : fmt::format("at most {}", *dimension.max);
  }
  return {dimension.name,
          dimension.example ? fmt::format("{}, exported at {}", range, *dimension.example) : range};
}

void print_entry(const Entry& entry, bool has_state) {
  fmt::print("\nentry {}\n", entry.name);
  print_section("inputs", entry.inputs, describe_leaf);
  print_section("outputs", entry.outputs, describe_leaf);
  print_section("dimensions", entry.dimensions, describe_dimension);
  print_section("guards", entry.guards, std::identity());
  for (const Alternative& alternative : entry.alternatives) {
    print_section("or else, with the guards", alternative.guards, std::identity());
    print_section("the outputs", alternative.outputs, describe_leaf);
  }
  print_section("steps", entry.steps, [](const StepInfo& step) { return Sourced{step.name, step.source}; });
  fmt::print("  independent rows: {}\n",
             entry.row_dependence ? "not proved; " + *entry.row_dependence : "proved");
  if (has_state)
    fmt::print("  many states: {}\n",
               entry.why_unbatched ? "row by row; " + *entry.why_unbatched : "batched");
  fmt::print("  distinct kernels: {}\n  workspace bytes: {}\n", entry.kernel_count, entry.workspace);
}

void print_build(const Build& build) {
  fmt::print("  build id: {}\n  compiler: ingot {} ({})\n  options: {}\n", build.id, build.compiler_version,
             build.compiler_id, fmt::join(build.options, " "));
  std::vector<Sourced> digests;
  for (const Build::Source& source : build.sources) {
    digests.push_back({source.entry, source.sha256});
    for (const std::string& digest : source.data_sha256) digests.push_back({source.entry + ", data", digest});
  }
  print_section("sources, by SHA-256", digests, std::identity());
  print_section("metadata", build.metadata,
                [](const auto& each) { return Sourced{each.first, each.second}; });
}

void verify(const std::string& path, const Signature& signature) {
  if (!signature.build) throw UserError("'{}' is older than checksums; compile it again to verify it", path);
  toolchain::verify_checksums(map_file(path), path);
}

}  // namespace

void inspect(const ModelArguments& model, const InspectArguments& arguments) {
  if (arguments.verifies && !is_library(model.paths))
    throw UserError("--verify checks a compiled library, which '{}' is not", model.paths[0]);
  const std::string text = read_signature(model);
  const Signature signature = parse_signature(text);
  clear_progress();
  if (arguments.verifies) verify(model.paths[0], signature);
  if (arguments.json) {
    fmt::print("{}\n", indent_json(text));
    return;
  }
  fmt::print("library\n  device: {} ({})\n  weights bytes: {}\n", signature.device,
             fmt::join(signature.targets, ", "), signature.weights_bytes);
  if (signature.build) print_build(*signature.build);
  print_section("external weights", signature.external_weights, describe_leaf);
  print_section("custom operators", signature.custom_operators,
                [](const std::string& name) { return Sourced{name, ""}; });
  print_section("state", signature.state, describe_leaf);
  for (const Entry& entry : signature.entries) print_entry(entry, !signature.state.empty());
  if (arguments.verifies) fmt::print("\nthe weights and the code match their checksums\n");
}

}  // namespace ingot::cmd
