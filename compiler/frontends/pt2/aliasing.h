// Mutation as values. Eager's tensors are views of storages; here a storage holds the tensor that it is
// now, a write replaces that tensor, and a view taken earlier is derived again when it is next read.
#pragma once

#include "compiler/frontends/aten/registry.h"
#include "compiler/frontends/pt2/file/exported.h"

namespace ingot::pt2 {

struct Storage {
  // Another storage that in eager is this one where `condition` holds: see sizes/avoided_copies.h.
  struct Twin {
    std::weak_ptr<Storage> storage;
    Expr condition;
  };

  Tensor base;
  const TensorMeta* meta;  // How eager lays `base` out; null for row-major.
  std::vector<Twin> twins = {};
  Exprs missed_writes = {};  // Where one of these holds, eager's storage has seen a write to a twin.

  void require_no_missed_write() const;
};

class Alias {
 public:
  // The whole of a new storage.
  Alias(Tensor value, const TensorMeta* meta);

  Tensor read() const;
  void write(Tensor value) const;

  // The alias for `part`, a chain of views of `read()`, or its bytes as another type.
  Alias view(Tensor part) const;

  // Makes a read of either refuse the calls in which `condition` holds, once the other has been written.
  void twin_with(const Alias& other, Expr condition) const;

  Storage& storage() const { return *storage_; }

 private:
  Tensor whole() const;  // The storage as it is now, or `retyped_` in our type.

  std::shared_ptr<Storage> storage_;
  std::shared_ptr<const Alias> retyped_;  // The alias whose bytes this one sees as another type, or null.
  Tensor base_;                           // What `whole()` was when `part_` was taken from it.
  Tensor part_;
};

// What a name in the exported graph stands for: None, a tensor or a Python number.
using Slot = std::variant<std::monostate, Alias, Expr>;
using Slots = std::vector<Slot>;

// The file's argument for a parameter, or null.
const Argument* argument_for(const ExportedNode& node, const aten::Operator& op, size_t parameter);

// The tensors that `node` writes to.
std::vector<const Argument*> written_by(const ExportedNode& node, const aten::Operator& op);

// The running statistics that a normalisation updates in training, which its schema does not declare.
std::vector<const Argument*> statistics_updated_by(const ExportedNode& node);

// Whether the node rearranges or converts its operand, rather than computing new values.
bool may_alias(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op);

// Whether the operator returns a view if it can, and otherwise a copy.
bool may_copy(std::string_view name);

// Whether such an operator copies `input` only because of where its elements lie.
bool copies_for_layout(const ExportedGraph& graph, const ExportedNode& node, const Argument& input,
                       const Argument& result);

// The input whose memory a node's result shares in eager, or null. `position` counts leaves of its outputs.
const Argument* aliased_by(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op,
                           size_t position, const Argument& result);

// The strides of the export example. A size from data counts as some number above 1.
StridedLayout example_layout(const TensorMeta& meta);

}  // namespace ingot::pt2
