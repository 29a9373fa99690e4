// What `torch.save` writes: a zip of one pickle and the storages that it names. Exported programs keep
// their sample inputs this way, and before PyTorch 2.9 their weights too.
#pragma once

#include "compiler/frontends/pt2/file/pickle.h"
#include "compiler/frontends/pt2/file/stored_tensor.h"
#include "compiler/frontends/pt2/file/zip.h"

namespace ingot::pt2 {

class TorchFile {
 public:
  explicit TorchFile(const Bytes& file);

  const Pickled& root() const { return pickle_.root(); }
  Bytes storage(const std::string& key) { return zip_.read(folder_ + "data/" + key); }

 private:
  Zip zip_;
  std::string folder_;
  Pickle pickle_;
};

// A tensor subclass that has no elements of its own, but tensors among its fields.
struct Wrapper {
  std::string_view type;  // "torchao.quantization.Int8Tensor"
  const Pickled* fields;  // A dict.
};
std::optional<Wrapper> unpickle_wrapper(const Pickled& object);

// Throws a UserError unless `object` is a plain tensor or parameter of a supported type.
StoredTensor unpickle_tensor(const Pickled& object);

}  // namespace ingot::pt2
