// The tensors and Python numbers that `torch.save` wrote.
#pragma once

#include "compiler/frontends/pt2/file/torch_file.h"
#include "compiler/frontends/pt2/importer.h"

namespace ingot::pt2 {

struct NamedTensor {
  std::string name;
  DenseTensor tensor;
};

DenseTensor read_leaf(const Pickled& object, TorchFile& file);

// Of a file that holds one, or a tuple, list or dict of them. Only a dict's have names.
std::vector<NamedTensor> saved_tensors(const Bytes& content);

}  // namespace ingot::pt2
