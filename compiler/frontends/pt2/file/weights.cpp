// Turns stored tensors into constants and state, keeping whatever memory they share in eager.
#include "compiler/frontends/pt2/file/weights.h"

#include <algorithm>
#include <set>

#include "compiler/frontends/pt2/limits.h"
#include "compiler/frontends/pt2/origin.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

struct Weight {
  const WeightUse* use;
  StoredTensor tensor;
  Bytes storage;
  std::optional<Alias> alias = {};

  int64_t first_byte() const { return tensor.layout.offset * byte_size(tensor.dtype); }
  int64_t end_byte() const { return first_byte() + tensor.layout.span() * byte_size(tensor.dtype); }
  Shape shape() const { return {tensor.layout.sizes.begin(), tensor.layout.sizes.end()}; }
  bool is_tied_to(const Weight& other) const {
    return tensor.dtype == other.tensor.dtype && tensor.layout == other.tensor.layout;
  }
};

// Weights whose bytes overlap, by their first byte.
using Cluster = std::vector<Weight*>;

StoredTensor as_pairs(StoredTensor tensor) {
  tensor.dtype = part_type(tensor.dtype);
  tensor.layout.offset *= 2;
  for (int64_t& stride : tensor.layout.strides) stride *= 2;
  tensor.layout.sizes.push_back(2);
  tensor.layout.strides.push_back(1);
  return tensor;
}

Weight load(const WeightUse& use, Archive& archive) {
  try {
    const StoredTensor tensor = archive.weight(use.name);
    const Bytes storage = archive.storage(tensor.storage);
    check_bounds(tensor, storage);
    if (use.meta == nullptr || use.meta->supported_dtype() != tensor.dtype ||
        example_layout(*use.meta).sizes != tensor.layout.sizes) {
      throw UserError("its type or sizes are not those that the graph expects");
    }
    if (!is_complex(tensor.dtype)) return {&use, tensor, storage};
    if (use.is_external) throw UserError("a complex one cannot be external. Keep its parts as real weights");
    return {&use, as_pairs(tensor), storage};
  } catch (const UserError& error) {
    throw UserError("cannot read the weight '{}': {}", use.name, error.what());
  }
}

// State and external weights are made dense. Many small views with zero strides must not add up to a vast
// copy.
void check_expansion(const std::vector<Weight>& weights) {
  std::set<std::string_view> storages;
  double stored = 0;
  double dense = 0;
  for (const Weight& weight : weights) {
    if (storages.insert(weight.tensor.storage).second) stored += static_cast<double>(weight.storage.size());
    if ((weight.use->is_written || weight.use->is_external) && !weight.tensor.layout.is_row_major()) {
      dense += static_cast<double>(weight.tensor.layout.count() * byte_size(weight.tensor.dtype));
    }
  }
  if (dense > limits::free_bytes + limits::growth * stored) {
    throw UserError("the weights expand {} bytes to {}, which is above the limit", stored, dense);
  }
}

std::vector<Cluster> find_clusters(std::vector<Weight>& weights) {
  Cluster all;
  for (Weight& weight : weights) all.push_back(&weight);
  std::ranges::sort(all, {}, [](const Weight* weight) {
    return std::tuple(std::string_view(weight->tensor.storage), weight->first_byte(), weight);
  });
  std::vector<Cluster> clusters;
  int64_t end = 0;
  for (Weight* weight : all) {
    if (clusters.empty() || clusters.back()[0]->tensor.storage != weight->tensor.storage ||
        weight->first_byte() >= end) {
      clusters.emplace_back();
      end = 0;
    }
    clusters.back().push_back(weight);
    end = std::max(end, weight->end_byte());
  }
  // Back to the order of `weights`, which is the signature's.
  std::ranges::sort(clusters, {}, [](const Cluster& cluster) { return cluster[0]; });
  return clusters;
}

// `weight` as a view of `flat`, which holds its storage from element `start` on.
Tensor view_in(Tensor flat, int64_t start, const Weight& weight) {
  const StridedLayout& layout = weight.tensor.layout;
  return view(flat, weight.shape(), [&](const Index& index) {
    Expr place = layout.offset - start;
    for (size_t i = 0; i < index.size(); ++i) place = place + index[i] * layout.strides[i];
    return Index{place};
  });
}

Tensor make_constant(const Weight& weight, bool is_external, Builder& builder) {
  const StoredTensor& tensor = weight.tensor;
  const Bytes data = spanned_bytes(tensor, weight.storage);
  const std::string name = printable(weight.use->name);
  if (is_external)
    return builder.constant(dense_bytes(tensor, weight.storage), tensor.dtype, weight.shape(), name);
  if (tensor.layout.is_row_major()) return builder.constant(data, tensor.dtype, weight.shape(), name);
  return view_in(builder.constant(data, tensor.dtype, {tensor.layout.span()}, name), tensor.layout.offset,
                 weight);
}

// State and external weights are found by name, so theirs stay exactly as the module has them. Programs may
// use different names of one tensor, and must agree on the state's.
Tensor make_state(const Weight& weight, const Cluster& cluster, Builder& builder) {
  std::set<std::string> shared;
  for (const Weight* each : cluster) {
    if (const auto& name = each->use->shared_as) shared.insert(*name);
  }
  return builder.state(dense_bytes(weight.tensor, weight.storage), weight.tensor.dtype, weight.shape(),
                       shared.empty() ? weight.use->name : *shared.begin());
}

// Different views of memory that one of them writes to: the state is that memory, flat.
void share_state(const Cluster& cluster, Builder& builder) {
  Weight whole = *cluster[0];
  const int64_t start = whole.tensor.layout.offset;
  int64_t end = start;
  for (const Weight* weight : cluster) {
    if (weight->tensor.dtype != whole.tensor.dtype) {
      throw UserError("'{}' and '{}' share memory that is written to, but differ in type", whole.use->name,
                      weight->use->name);
    }
    if (weight->use->is_external) {
      throw UserError("'{}' cannot be an external weight: it is part of memory that is written to",
                      weight->use->name);
    }
    end = std::max(end, weight->tensor.layout.offset + weight->tensor.layout.span());
  }
  whole.tensor.layout = {{end - start}, {1}, start};
  const Alias flat(make_state(whole, cluster, builder), nullptr);
  for (Weight* weight : cluster) weight->alias = flat.view(view_in(flat.read(), start, *weight));
}

// A weight under all of its names in `cluster`.
Tensor make_tied(const Weight& weight, const Cluster& cluster, bool is_written, Builder& builder) {
  std::vector<std::string> keys;
  for (const Weight* other : cluster) {
    if (other->use->is_external && other->is_tied_to(weight)) keys.push_back(other->use->name);
  }
  const Tensor made =
      is_written ? make_state(weight, cluster, builder) : make_constant(weight, !keys.empty(), builder);
  Primitive& primitive = builder.graph().nodes[made.id()].primitive;
  if (auto* constant = std::get_if<prim::Constant>(&primitive)) constant->keys = keys;
  if (auto* state = std::get_if<prim::State>(&primitive)) state->keys = keys;
  return made;
}

void declare_cluster(const Cluster& cluster, Builder& builder) {
  const bool is_written =
      std::ranges::any_of(cluster, [](const Weight* weight) { return weight->use->is_written; });
  const bool is_one =
      std::ranges::all_of(cluster, [&](const Weight* weight) { return weight->is_tied_to(*cluster[0]); });
  if (is_written && !is_one) return share_state(cluster, builder);
  for (Weight* weight : cluster) {
    const Weight* first =
        *std::ranges::find_if(cluster, [&](const Weight* other) { return other->is_tied_to(*weight); });
    weight->alias = first != weight
                        ? first->alias
                        : Alias(make_tied(*weight, cluster, is_written, builder), weight->use->meta);
  }
}

}  // namespace

std::vector<Alias> declare_weights(const std::vector<WeightUse>& uses, Archive& archive, Builder& builder) {
  std::vector<Weight> weights;
  weights.reserve(uses.size());
  for (const WeightUse& use : uses) weights.push_back(load(use, archive));
  check_expansion(weights);
  for (const Cluster& cluster : find_clusters(weights)) declare_cluster(cluster, builder);
  std::vector<Alias> aliases;
  for (const Weight& weight : weights) {
    if (weight.alias) aliases.push_back(*weight.alias);
  }
  INGOT_ASSERT(aliases.size() == uses.size());
  return aliases;
}

}  // namespace ingot::pt2
