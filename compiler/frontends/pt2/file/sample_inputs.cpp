// Reads the example that a program was exported with.
#include "compiler/frontends/pt2/file/sample_inputs.h"

#include "compiler/frontends/pt2/file/saved_tensors.h"
#include "compiler/frontends/pt2/importer.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"

namespace ingot::pt2 {
namespace {

using Kind = Pickled::Kind;

// The children of a tuple, list, named tuple or dict.
std::vector<const Pickled*> children_of(const Pickled& object, const TreeSpec& spec) {
  if (object.kind == Kind::sequence) return object.items;
  if (object.kind == Kind::call && spec.kind != Tree::Kind::dict) return object.arguments->items;
  std::vector<const Pickled*> values;
  for (size_t i = 1; i < object.items.size(); i += 2) values.push_back(object.items[i]);
  return values;
}

void flatten(const Pickled& object, const TreeSpec& spec, std::vector<const Pickled*>& leaves) {
  if (spec.kind == Tree::Kind::leaf) return leaves.push_back(&object);
  const auto children = children_of(object, spec);
  if (children.size() != spec.children.size())
    throw UserError("the sample inputs do not match the signature");
  for (size_t i = 0; i < children.size(); ++i) flatten(*children[i], spec.children[i], leaves);
}

std::vector<const Pickled*> leaves_in(const TorchFile& file, const ExportedProgram& program) {
  std::vector<const Pickled*> leaves;
  flatten(file.root().at(0), program.positional, leaves);
  flatten(file.root().at(1), program.keywords, leaves);
  return leaves;
}

}  // namespace

std::vector<std::pair<size_t, size_t>> repeated_sample_inputs(Archive& archive,
                                                              const ExportedProgram& program) try {
  const auto file = archive.samples();
  if (file == nullptr) return {};
  const auto leaves = leaves_in(*file, program);
  const auto inputs = program.user_inputs();
  std::map<const Pickled*, size_t> firsts;
  std::vector<std::pair<size_t, size_t>> repeats;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (program.graph.meta_of(*inputs[i]) == nullptr) continue;
    if (const size_t first = firsts.try_emplace(leaves[i], i).first->second; first != i)
      repeats.emplace_back(first, i);
  }
  return repeats;
} catch (const UserError&) {
  return {};
}

std::optional<std::vector<DenseTensor>> sample_inputs(const std::string& path) {
  try {
    Archive archive(map_file(path));
    const auto file = archive.samples();
    if (file == nullptr) return std::nullopt;
    const ExportedProgram program = archive.program();
    const auto leaves = leaves_in(*file, program);
    const auto inputs = program.user_inputs();
    std::vector<DenseTensor> samples;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]->as<Reference>() != nullptr) samples.push_back(read_leaf(*leaves[i], *file));
    }
    return samples;
  } catch (const UserError&) {  // Samples may hold any class, and are never required.
    return std::nullopt;
  }
}

}  // namespace ingot::pt2
