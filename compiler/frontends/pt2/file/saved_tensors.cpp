#include "compiler/frontends/pt2/file/saved_tensors.h"

#include "compiler/frontends/pt2/limits.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

using Kind = Pickled::Kind;

template <class T>
DenseTensor scalar(DType type, T value) {
  return {type, {}, Bytes(std::string(reinterpret_cast<const char*>(&value), sizeof(value)))};
}

// With their keys, if they have any.
std::vector<std::pair<std::string, const Pickled*>> items_of(const Pickled& root) {
  std::vector<std::pair<std::string, const Pickled*>> items;
  if (root.kind == Kind::sequence) {
    for (const Pickled* item : root.items) items.emplace_back("", item);
  } else if (root.kind == Kind::dict || root.is_call_of("collections.OrderedDict")) {
    for (size_t i = 1; i < root.items.size(); i += 2) {
      if (root.items[i - 1]->kind != Kind::text)
        throw UserError("it holds a dict whose keys are not all strings");
      items.emplace_back(root.items[i - 1]->text, root.items[i]);
    }
  } else {
    items.emplace_back("", &root);
  }
  return items;
}

}  // namespace

DenseTensor read_leaf(const Pickled& object, TorchFile& file) {
  if (object.kind == Kind::boolean) return scalar(DType::boolean, object.integer != 0);
  if (object.kind == Kind::integer) return scalar(DType::i64, object.integer);
  if (object.kind == Kind::real) return scalar(DType::f64, object.real);
  const StoredTensor tensor = unpickle_tensor(object);
  return {tensor.dtype, tensor.layout.sizes, dense_bytes(tensor, file.storage(tensor.storage))};
}

std::vector<NamedTensor> saved_tensors(const Bytes& content) {
  TorchFile file(content);
  const size_t allowance = limits::free_bytes + limits::growth * content.size();
  size_t bytes = 0;
  std::vector<NamedTensor> tensors;
  for (const auto& [key, item] : items_of(file.root())) {
    try {
      tensors.push_back({key, read_leaf(*item, file)});
    } catch (const UserError& error) {
      throw UserError(
          "cannot read {} of this torch.save file: {}. Save a tensor, or a flat tuple or dict of them",
          key.empty() ? fmt::format("item {}", tensors.size()) : "'" + key + "'", error.what());
    }
    bytes += tensors.back().tensor.data.size();
    if (bytes > allowance) throw UserError("its tensors repeat their data too often for a file of this size");
  }
  return tensors;
}

}  // namespace ingot::pt2
