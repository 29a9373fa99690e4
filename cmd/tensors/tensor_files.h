// Matches the files that a command names with a model's inputs and outputs. Arguments are [NAME=]FILE.
#pragma once

#include "cmd/tensors/tensors.h"

namespace ingot::cmd {

// Reads the files into the places of `leaves`, which are the model's inputs or outputs as `role` says. A
// lone tensor goes to the place that its file is named after, and else to the first free one.
std::vector<std::optional<DenseTensor>> read_tensors(const std::vector<std::string>& arguments,
                                                     const std::vector<Leaf>& leaves, const char* role);

// The state dict in a file that `torch.save` wrote. Nothing for another file, which the model reads itself.
std::optional<std::vector<NamedTensor>> read_torch_weights(const std::string& path);

enum class Format : uint8_t { safetensors, npy, npz };

// By the extension of a file to write. Throws a UserError for one that names no format.
Format format_of(const std::string& path);

// A file to write, which holds the output at `position` or else all.
struct Destination {
  std::string path;
  std::optional<size_t> position;
};

std::vector<Destination> plan_destinations(const std::vector<std::string>& arguments,
                                           const std::vector<Leaf>& outputs);
void write_tensors(const std::vector<NamedTensor>& tensors, const Destination& destination);

}  // namespace ingot::cmd
