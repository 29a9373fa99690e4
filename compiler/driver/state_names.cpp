#include "compiler/driver/state_names.h"

#include <algorithm>

#include "compiler/frontends/onnx/importer.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"

namespace ingot {
namespace {

struct NamedWeight {
  pt2::WeightSummary summary;
  std::string name;  // In the library.
  bool is_renamed = false;
};

struct Weights {
  std::string entry;
  std::vector<NamedWeight> all;
  bool are_identified;  // Their names were given by which tensors they are.
};

Weights read_weights(const Source& source, const pt2::ImportOptions& options) {
  if (onnx::is_model(map_file(source.path).view())) return {source.name, {}, true};  // It has no state.
  const pt2::WeightSummaries read = pt2::summarise_weights(source.path, options);
  Weights weights{source.name, {}, read.state_names.has_value()};
  for (const pt2::WeightSummary& summary : read.weights) {
    const bool is_named = read.state_names && read.state_names->contains(summary.name);
    weights.all.push_back({summary, is_named ? read.state_names->at(summary.name) : summary.name});
  }
  return weights;
}

// What is left of `name` below `path`, which is empty for the whole module.
std::optional<std::string> below(const std::string& path, const std::string& name) {
  if (path.empty()) return name;
  if (name == path) return "";
  return name.starts_with(path + ".") ? std::optional(name.substr(path.size() + 1)) : std::nullopt;
}

// ENTRY:OLD=NEW
void rename(const std::string& renaming, std::vector<Weights>& entries) {
  const auto entry = std::ranges::find_if(
      entries, [&](const Weights& weights) { return renaming.starts_with(weights.entry + ":"); });
  const size_t equals = renaming.rfind('=');
  if (entry == entries.end() || equals == std::string::npos || equals <= entry->entry.size())
    throw UserError("--rename-state {} must be ENTRY:OLD=NEW, with the name of an entry point", renaming);
  const std::string from = renaming.substr(0, equals).substr(entry->entry.size() + 1);
  const std::string to = renaming.substr(equals + 1);
  bool is_found = false;
  for (NamedWeight& weight : entry->all) {
    const auto rest = below(from, weight.summary.name);
    if (!rest) continue;
    weight.name = to + (to.empty() || rest->empty() ? "" : ".") + *rest;
    if (weight.name.empty()) throw UserError("--rename-state {} leaves '{}' without a name", renaming, from);
    is_found = weight.is_renamed = true;
  }
  if (!is_found)
    throw UserError("--rename-state {}: {} has nothing called '{}'", renaming, entry->entry, from);
}

void check_distinct(const Weights& weights) {
  std::map<std::string_view, const NamedWeight*> seen;
  for (const NamedWeight& weight : weights.all) {
    const NamedWeight* other = seen.try_emplace(weight.name, &weight).first->second;
    if (other != &weight && (other->is_renamed || weight.is_renamed)) {
      throw UserError("--rename-state gives '{}' and '{}' of {} the one name '{}'", other->summary.name,
                      weight.summary.name, weights.entry, weight.name);
    }
  }
}

// What two names may be below the modules that wrap them: "h" for "model.h", with "h" or with "inner.h".
std::optional<std::string> unwrapped(const std::string& a, const std::string& b) {
  if (a.ends_with("." + b)) return b;
  if (b.ends_with("." + a)) return a;
  const size_t dot_a = a.find('.'), dot_b = b.find('.');
  if (dot_a == std::string::npos || dot_b == std::string::npos || a.substr(dot_a) != b.substr(dot_b))
    return {};
  return a.substr(dot_a + 1);
}

// The weights that `other` has no name for.
std::vector<const NamedWeight*> unmatched(const Weights& weights, const Weights& other) {
  std::set<std::string_view> names;
  for (const NamedWeight& weight : other.all) names.insert(weight.name);
  std::vector<const NamedWeight*> left;
  for (const NamedWeight& weight : weights.all) {
    if (!weight.is_renamed && !names.contains(weight.name)) left.push_back(&weight);
  }
  return left;
}

void check_near_misses(const Weights& writer, const Weights& reader) {
  if (writer.are_identified && reader.are_identified) return;
  const auto candidates = unmatched(reader, writer);
  for (const NamedWeight* written : unmatched(writer, reader)) {
    for (size_t i = 0; written->summary.is_written && i < candidates.size(); ++i) {
      const NamedWeight& other = *candidates[i];
      if (written->summary.type != other.summary.type) continue;
      const auto rest = unwrapped(written->summary.name, other.summary.name);
      if (!rest) continue;
      const auto wrapper = [&](const std::string& name) {
        return name.substr(0, name.size() - std::min(name.size(), rest->size() + 1));
      };
      throw UserError(
          "{0} writes '{1}' and {2} has '{3}', and files do not tell whether those are one tensor.\n"
          "  If they are, add --rename-state {0}:{4}={5}\n  If not, add --rename-state {0}:{4}={4}",
          writer.entry, written->summary.name, reader.entry, other.summary.name,
          wrapper(written->summary.name), wrapper(other.summary.name));
    }
  }
}

}  // namespace

StateNames name_state(const std::vector<Source>& sources, const std::vector<std::string>& renamings,
                      const pt2::ImportOptions& common) {
  if (sources.size() == 1 && renamings.empty()) return {{common}, {}};
  std::vector<Weights> entries;
  entries.reserve(sources.size());
  for (const Source& source : sources) entries.push_back(read_weights(source, common));
  for (const std::string& renaming : renamings) rename(renaming, entries);
  StateNames names;
  std::set<std::string> written;
  for (const Weights& weights : entries) {
    check_distinct(weights);
    for (const Weights& other : entries) check_near_misses(weights, other);
    for (const NamedWeight& weight : weights.all) {
      if (weight.summary.is_written) written.insert(weight.name);
      if (weight.is_renamed) names.stated.insert(weight.name);
    }
  }
  // What one entry point writes, the others must see.
  for (const Weights& weights : entries) {
    auto& state = names.by_source.emplace_back(common).shared_state;
    for (const NamedWeight& weight : weights.all) {
      if (written.contains(weight.name)) state[weight.summary.name] = weight.name;
    }
  }
  return names;
}

}  // namespace ingot
