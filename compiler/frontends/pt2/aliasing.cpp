// Decides what aliases what, and keeps views up to date.
#include "compiler/frontends/pt2/aliasing.h"

#include <algorithm>
#include <array>

#include "compiler/frontends/pt2/sizes/formula.h"
#include "compiler/graph/requirements.h"
#include "compiler/ops/shapes/bit_casts.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

bool is_set(const ExportedNode& node, std::string_view flag) {
  const Argument* value = node.input(flag);
  return value != nullptr && value->as<Expr>() != nullptr && value->as<Expr>()->is_true();
}

bool converts_nothing(const TensorMeta* input, const TensorMeta* result) {
  return input != nullptr && result != nullptr && input->dtype == result->dtype &&
         input->device == result->device;
}

// Eager copies only when it must, so the result is a view exactly if its elements lie as the input's do.
bool lies_alike(const TensorMeta* input, const TensorMeta* result) {
  return converts_nothing(input, result) &&
         example_layout(*input).merged() == example_layout(*result).merged();
}

// Whether an einsum's result keeps every label of its operand.
bool sums_nothing(std::string_view equation) {
  const size_t arrow = equation.find("->");
  const std::string_view operand = equation.substr(0, arrow);
  return std::ranges::all_of(operand, [&](char label) {
    if (arrow != std::string_view::npos)
      return label == ' ' || equation.find(label, arrow) != std::string_view::npos;
    return label == ' ' || label == '.' || std::ranges::count(operand, label) == 1;
  });
}

// These combine a list of tensors, and give a view of a lone one if there is nothing to compute or convert.
bool combines(const ExportedGraph& graph, const ExportedNode& node, std::string_view name) {
  if (name != "einsum.default" && name != "cartesian_prod.default") return false;
  std::vector<const TensorMeta*> tensors;
  for (const Arguments* side : {&node.inputs, &node.outputs}) {
    for (const Argument* leaf : leaves_of(*side)) {
      if (const TensorMeta* meta = graph.meta_of(*leaf)) tensors.push_back(meta);
    }
  }
  if (tensors.size() != 2 || tensors[0]->dtype != tensors[1]->dtype) return true;
  const Argument* equation = node.input("equation");
  const auto* text = equation == nullptr ? nullptr : equation->as<std::string>();
  return text != nullptr && !sums_nothing(*text);
}

bool has_example(const Recorded& recorded) { return !recorded.example.is_null(); }

// Twins form a tree, since each copy has one operand.
void note_missed_write(const Storage& written) {
  struct Visit {
    const Storage *storage, *from;
    Expr condition;
  };
  for (std::vector<Visit> visits{{&written, nullptr, boolean(true)}}; !visits.empty();) {
    const Visit visit = visits.back();
    visits.pop_back();
    for (const Storage::Twin& twin : visit.storage->twins) {
      const auto storage = twin.storage.lock();
      const Expr condition = visit.condition && twin.condition;
      if (storage == nullptr || storage.get() == visit.from || condition.is_false()) continue;
      if (std::ranges::none_of(storage->missed_writes, [&](Expr known) { return same(known, condition); }))
        storage->missed_writes.push_back(condition);
      visits.push_back({storage.get(), visit.storage, condition});
    }
  }
}

}  // namespace

void Storage::require_no_missed_write() const {
  for (const Expr condition : missed_writes) {
    base.builder().require(
        !condition, with_symbols("the model writes to a tensor or to its reshaped copy, and is compiled for "
                                 "sizes at which that is a copy and not a view",
                                 condition));
  }
}

Alias::Alias(Tensor value, const TensorMeta* meta)
    : storage_(std::make_shared<Storage>(Storage{value, meta})), base_(value), part_(value) {}

void Alias::twin_with(const Alias& other, Expr condition) const {
  if (condition.is_false()) return;
  storage_->twins.push_back({other.storage_, condition});
  other.storage_->twins.push_back({storage_, condition});
}

Tensor Alias::whole() const {
  storage_->require_no_missed_write();
  return retyped_ ? reinterpreted(retyped_->read(), base_.dtype()) : storage_->base;
}

Tensor Alias::read() const {
  const Tensor base = whole();
  if (base.id() == base_.id()) return part_;
  if (part_.id() == base_.id()) return base;
  return ingot::view(base, part_.shape(), [&](const Index& index) {
    if (auto place = index_in(base_, part_, index)) return *place;
    throw UserError("this kind of view cannot be read after a write to its storage. Clone it first");
  });
}

void Alias::write(Tensor value) const {
  const Tensor part = read();
  Builder& builder = part.builder();
  for (int i = 0; i < part.rank() && value.rank() == part.rank(); ++i) {
    builder.require(
        value.size(i) == part.size(i) || value.size(i) == 1,
        {"a result of size {} cannot be written in place of size {}", {value.size(i), part.size(i)}});
  }
  const Tensor written = write_through(whole(), part, broadcast_to(cast(value, part.dtype()), part.shape()));
  if (retyped_) return retyped_->write(reinterpreted(written, retyped_->part_.dtype()));
  storage_->base = written;
  note_missed_write(*storage_);
}

Alias Alias::view(Tensor part) const {
  Alias result = *this;
  const bool is_retyped = part.dtype() != part_.dtype();
  if (is_retyped) result.retyped_ = std::make_shared<const Alias>(*this);
  result.base_ = is_retyped ? part : whole();
  result.part_ = part;
  return result;
}

const Argument* argument_for(const ExportedNode& node, const aten::Operator& op, size_t parameter) {
  if (const Argument* named = node.input(op.parameters[parameter].name)) return named;
  // An in-place form calls its first argument "self" even where the plain form does not.
  return parameter == 0 ? node.input("self") : nullptr;
}

std::vector<const Argument*> written_by(const ExportedNode& node, const aten::Operator& op) {
  std::vector<const Argument*> written;
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    const Argument* argument = op.parameters[i].is_written ? argument_for(node, op, i) : nullptr;
    if (argument == nullptr) continue;
    for (const Argument* leaf : leaves_of(*argument)) {
      if (leaf->as<Reference>() != nullptr) written.push_back(leaf);
    }
  }
  return written;
}

std::vector<const Argument*> statistics_updated_by(const ExportedNode& node) {
  std::vector<const Argument*> updated;
  const bool always_updates = node.target.ends_with("_with_update.default");
  if (!always_updates && !is_set(node, "training") && !is_set(node, "use_input_stats")) return updated;
  for (const std::string_view name : {"running_mean", "running_var"}) {
    const Argument* statistic = node.input(name);
    if (statistic != nullptr && statistic->as<Reference>() != nullptr) updated.push_back(statistic);
  }
  return updated;
}

bool may_alias(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op) {
  return std::ranges::any_of(op.parameters, &aten::Parameter::is_aliased) && !combines(graph, node, op.name);
}

bool may_copy(std::string_view name) {
  constexpr auto names = std::to_array<std::string_view>(
      {"reshape", "reshape_as", "flatten", "ravel", "contiguous", "to", "type_as", "cpu", "cuda"});
  return std::ranges::find(names, name.substr(0, name.find('.'))) != names.end();
}

bool copies_for_layout(const ExportedGraph& graph, const ExportedNode& node, const Argument& input,
                       const Argument& result) {
  return !is_set(node, "copy") && converts_nothing(graph.meta_of(input), graph.meta_of(result));
}

const Argument* aliased_by(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op,
                           size_t position, const Argument& result) {
  if (!may_alias(graph, node, op)) return nullptr;
  const auto parameter = std::ranges::find_if(op.parameters, &aten::Parameter::is_aliased);
  const Argument* input = argument_for(node, op, parameter - op.parameters.begin());
  if (input == nullptr) return nullptr;
  if (const auto* list = input->as<Arguments>())
    return position < list->size() ? &(*list)[position] : nullptr;
  // A lifted constant stands for a tensor that eager makes anew on each call.
  if (op.name == "lift_fresh.default") return nullptr;
  if (!may_copy(op.name)) return input;
  return !is_set(node, "copy") && lies_alike(graph.meta_of(*input), graph.meta_of(result)) ? input : nullptr;
}

StridedLayout example_layout(const TensorMeta& meta) {
  constexpr int64_t typical_size = 120;
  const bool is_recorded =
      std::ranges::all_of(meta.sizes, has_example) && std::ranges::all_of(meta.strides, has_example);
  const FormulaScope scope{.symbol = [](const std::string&) { return Expr(typical_size); }};
  const auto value_of = [&](const Recorded& recorded) {
    const bool is_known = is_recorded || recorded.formula.empty();
    const Expr value = is_known ? recorded.example : evaluate_formula(recorded.formula, scope);
    return std::max<int64_t>(value.as_int().value_or(typical_size), 0);
  };
  StridedLayout layout;
  for (const Recorded& size : meta.sizes) layout.sizes.push_back(value_of(size));
  for (const Recorded& stride : meta.strides) layout.strides.push_back(value_of(stride));
  layout.strides.resize(layout.sizes.size());
  return layout;
}

}  // namespace ingot::pt2
