#include "cmd/tensors/tensor_files.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "cmd/paths.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"

namespace ingot::cmd {
namespace {

size_t position_of(const std::string& name, const std::vector<Leaf>& leaves, const char* role) {
  std::vector<std::string> names;
  for (const Leaf& leaf : leaves) {
    if (leaf.name == name) return names.size();
    names.push_back(leaf.name);
  }
  throw UserError("the model has no {} called '{}': it has {}", role, name,
                  names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
}

bool has_leaf(const std::vector<Leaf>& leaves, const std::string& name) {
  return std::ranges::count(leaves, name, &Leaf::name) != 0;
}

// The name of the leaf that a file is named after, in any letter case, or "".
std::string namesake_of(const std::string& path, const std::vector<Leaf>& leaves) {
  std::string stem = stem_of(path);
  if (has_leaf(leaves, stem)) return stem;
  const auto found = std::ranges::find_if(
      leaves, [&](const Leaf& leaf) { return strcasecmp(leaf.name.c_str(), stem.c_str()) == 0; });
  return found == leaves.end() ? "" : found->name;
}

bool is_zip(const Bytes& file) {
  return file.view().starts_with("PK\3\4") || file.view().starts_with("PK\5\6");
}

bool is_torch_file(const pt2::Zip& zip) {
  return zip.folder_with("data.pkl") && !zip.folder_with("archive_format");
}

void refuse_pickle(const Bytes& file, const std::string& path) {
  if (file.view().starts_with("\x80\x02\x8a\x0a\x6c\xfc")) {
    throw UserError("{} is in the format of torch.save before PyTorch 1.6: load it, and save it again", path);
  }
}

std::vector<NamedTensor> read_samples(const std::string& path, const std::vector<Leaf>& leaves) {
  const std::optional<std::vector<DenseTensor>> samples = pt2::sample_inputs(path);
  if (!samples) throw UserError("it has no sample inputs that can be read: give --input a file of tensors");
  if (samples->size() != leaves.size())
    throw UserError("it has {} sample inputs, but the model takes {}", samples->size(), leaves.size());
  std::vector<NamedTensor> tensors;
  for (size_t index = 0; index < leaves.size(); ++index)
    tensors.push_back({leaves[index].name, (*samples)[index]});
  return tensors;
}

// What numpy.savez is given by position, it calls arr_0, arr_1 and so on.
std::vector<NamedTensor> without_made_up_names(std::vector<NamedTensor> arrays,
                                               const std::vector<Leaf>& leaves) {
  size_t position = 0;
  for (NamedTensor& array : arrays) {
    if (array.name != fmt::format("arr_{}", position) || has_leaf(leaves, array.name)) continue;
    array.name.clear();
    ++position;
  }
  return arrays;
}

std::vector<NamedTensor> read_zip(const Bytes& file, const std::string& path, const std::vector<Leaf>& leaves,
                                  std::string_view role) try {
  pt2::Zip zip(file);
  if (is_npz(zip)) return without_made_up_names(parse_npz(zip), leaves);
  if (is_torch_file(zip)) return pt2::saved_tensors(file);
  if (role != "input") throw UserError("it is a zip archive, but not what numpy.savez or torch.save writes");
  return read_samples(path, leaves);
} catch (const UserError& error) {
  throw UserError("{}: {}", path, error.what());
}

std::vector<NamedTensor> read_any(const std::string& path, const std::vector<Leaf>& leaves,
                                  std::string_view role) {
  const Bytes file = map_file(path);
  if (is_npy(file.view())) return {{"", parse_npy(file, path)}};
  if (is_zip(file)) return read_zip(file, path, leaves, role);
  refuse_pickle(file, path);
  return parse_safetensors(file, path);
}

std::vector<NamedTensor> read_named(const NamedPath& argument, const std::vector<Leaf>& leaves,
                                    std::string_view role) {
  const auto& [name, path] = argument;
  std::vector<NamedTensor> tensors = read_any(path, leaves, role);
  if (tensors.size() != 1) {
    if (name.empty()) return tensors;
    throw UserError("{} holds {} tensors, so it cannot be called {}", path, tensors.size(), name);
  }
  // One tensor for one place needs no name.
  if (!name.empty() || leaves.size() == 1) {
    tensors[0].name = name;
  } else if (tensors[0].name.empty()) {
    tensors[0].name = namesake_of(path, leaves);
  }
  return tensors;
}

void check_holds(const std::string& path, DType dtype) {
  if (format_of(path) != Format::safetensors && numpy_code(dtype).empty())
    throw UserError("{} cannot hold {}, which NumPy lacks: write a .safetensors file", path, name_of(dtype));
}

// Gives each .npy file without a name the output that it is named after, and the rest those left, in order.
void place_unnamed(std::vector<Destination>& destinations, const std::vector<Leaf>& outputs) {
  std::vector<bool> is_taken(outputs.size());
  std::vector<Destination*> unplaced;
  for (Destination& destination : destinations) {
    if (destination.position || format_of(destination.path) != Format::npy) continue;
    if (const std::string name = namesake_of(destination.path, outputs); !name.empty()) {
      const size_t position = position_of(name, outputs, "output");
      destination.position = position;
      is_taken[position] = true;
    } else {
      unplaced.push_back(&destination);
    }
  }
  if (unplaced.empty()) return;
  if (std::ssize(unplaced) != std::ranges::count(is_taken, false)) {
    throw UserError(
        "the model has {} outputs and a .npy file holds one: give one file for each, or NAME=FILE.npy, "
        "or a .npz or .safetensors file",
        outputs.size());
  }
  auto next = unplaced.begin();
  for (size_t position = 0; position < outputs.size(); ++position) {
    if (!is_taken[position]) (*next++)->position = position;
  }
}

}  // namespace

std::vector<std::optional<DenseTensor>> read_tensors(const std::vector<std::string>& arguments,
                                                     const std::vector<Leaf>& leaves, const char* role) {
  std::vector<std::optional<DenseTensor>> places(leaves.size());
  std::vector<DenseTensor> unnamed;
  for (const std::string& argument : arguments) {
    for (const auto& [name, tensor] : read_named(split_named_path(argument), leaves, role)) {
      if (name.empty()) {
        unnamed.push_back(tensor);
      } else if (std::exchange(places[position_of(name, leaves, role)], tensor)) {
        throw UserError("{} {} is given twice, the second time by {}", role, name, argument);
      }
    }
  }
  for (const DenseTensor& tensor : unnamed) {
    const auto place = std::ranges::find_if(places, [](const auto& taken) { return !taken; });
    if (place == places.end())
      throw UserError("the model has {} {}s, but more are given", leaves.size(), role);
    *place = tensor;
  }
  return places;
}

std::optional<std::vector<NamedTensor>> read_torch_weights(const std::string& path) {
  std::error_code ignored;  // The model says more.
  if (!std::filesystem::is_regular_file(path, ignored)) return std::nullopt;
  const Bytes file = map_file(path);
  try {
    if (!is_zip(file) || !is_torch_file(pt2::Zip(file))) return std::nullopt;
    std::vector<NamedTensor> tensors = pt2::saved_tensors(file);
    if (!tensors.empty() && tensors[0].name.empty())
      throw UserError("it holds tensors without names, not a state dict");
    return tensors;
  } catch (const UserError& error) {
    throw UserError("{}: {}", path, error.what());
  }
}

Format format_of(const std::string& path) {
  if (has_extension(path, ".npy")) return Format::npy;
  if (has_extension(path, ".npz")) return Format::npz;
  if (has_extension(path, ".safetensors") || !std::filesystem::path(path).has_extension())
    return Format::safetensors;
  throw UserError("cannot tell what format {} is to have: end its name with .safetensors, .npz or .npy",
                  path);
}

std::vector<Destination> plan_destinations(const std::vector<std::string>& arguments,
                                           const std::vector<Leaf>& outputs) {
  std::vector<Destination> destinations;
  for (const std::string& argument : arguments) {
    const auto [name, path] = split_named_path(argument);
    destinations.push_back(
        {path, name.empty() ? std::nullopt : std::optional(position_of(name, outputs, "output"))});
  }
  place_unnamed(destinations, outputs);
  for (const auto& [path, position] : destinations) {
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (position.value_or(index) == index) check_holds(path, outputs[index].dtype);
    }
  }
  return destinations;
}

void write_tensors(const std::vector<NamedTensor>& tensors, const Destination& destination) {
  const auto& [path, position] = destination;
  const std::vector<NamedTensor> chosen = position ? std::vector{tensors[*position]} : tensors;
  for (const NamedTensor& each : chosen) check_holds(path, each.tensor.dtype);
  switch (format_of(path)) {
    case Format::safetensors: return write_safetensors(chosen, path);
    case Format::npy: return write_npy(chosen[0].tensor, path);
    case Format::npz: return write_npz(chosen, path);
  }
}

}  // namespace ingot::cmd
