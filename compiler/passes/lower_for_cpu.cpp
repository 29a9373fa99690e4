// Brings products, convolutions and attention into the forms that kernels/cpu/library.h takes.
#include <map>

#include "compiler/passes/composed.h"
#include "compiler/passes/cpu_convolution.h"
#include "compiler/passes/cpu_weights.h"
#include "compiler/passes/passes.h"
#include "kernels/cpu/packing.h"

namespace ingot {
namespace {

bool computes_in_float32(Tensor x) { return compute_type(x.dtype()) == DType::f32; }

Tensor with_two_batch_axes(Tensor x) {
  while (x.rank() < 4) x = unsqueeze(x, 0);
  const Shape& shape = x.shape();
  return reshape(x, {product({shape.begin(), shape.end() - 3}), x.size(-3), x.size(-2), x.size(-1)});
}

class CpuLowering {
 public:
  explicit CpuLowering(const Graph& graph) : is_static_(find_static_nodes(graph)) {}

  std::optional<Tensor> operator()(Tensor result) {
    const auto* matmul = result.node().as<prim::Matmul>();
    const auto* conv = result.node().as<prim::Convolution>();
    if (matmul != nullptr && matmul->panel_width == 0) return lower(result, *matmul);
    if (conv != nullptr && conv->method == prim::Convolution::Method::given) {
      return lower_convolution_for_cpu(result, is_static(conv->weight));
    }
    if (const auto* attention = result.node().as<prim::Attention>()) return lower(result, *attention);
    return std::nullopt;
  }

 private:
  bool is_static(NodeId id) const { return id < std::ssize(is_static_) && is_static_[id]; }

  Tensor lower(Tensor result, const prim::Matmul& matmul) {
    Builder& builder = result.builder();
    if (!computes_in_float32(result)) return composed_matmul(result);
    const Tensor left = with_two_batch_axes(cast(builder.tensor(matmul.left), DType::f32));
    Tensor right = builder.tensor(matmul.right);
    prim::Matmul lowered{left.id(), -1};
    if (const auto weight = shared_weight(right)) {
      const auto [known, is_new] = packings_.try_emplace(weight->id());
      if (is_new) {
        const Tensor panels = packed(unsqueeze(transpose(*weight, 0, 1), 0));
        known->second = {-1, panels.id(), cpu::panel_width, pairing_of(panels, weight->size(1))};
      }
      lowered = known->second;
      lowered.left = left.id();
    } else if (are_tiny_matrices(builder.tensor(matmul.left), right)) {
      return composed_matmul(result);
    } else {
      lowered.right = with_two_batch_axes(cast(right, DType::f32)).id();
    }
    const Tensor product = builder.append(lowered, with(left.shape(), 3, right.size(-1)), DType::f32);
    return cast(reshape(product, result.shape()), result.dtype());
  }

  // The constant matrix that `right` is, or repeats along its batch axes.
  std::optional<Tensor> shared_weight(Tensor right) const {
    if (!right.size(-2).is_constant() || !right.size(-1).is_constant()) return std::nullopt;
    const Index axes = axes_of(right.shape());
    const Tensor base = base_of(right);
    if (!is_static(base.id())) return std::nullopt;
    const Expr element = base.at(index_in(base, right, axes).value_or(Index()));
    const Index matrix_axes(axes.end() - 2, axes.end());
    const Expr first = substitute(element, matrix_axes, Index(2, 0));
    if (first.has_axis() || !collect(element, Op::symbol).empty()) return std::nullopt;
    return right.builder().map({right.size(-2), right.size(-1)},
                               [&](const Index& i) { return substitute(element, matrix_axes, i); });
  }

  static std::optional<Tensor> lower(Tensor result, prim::Attention attention) {
    if (!computes_in_float32(result)) return composed_attention(result, matmul_by_reduction);
    Builder& builder = result.builder();
    const auto widen = [&](NodeId& id) {
      if (builder.tensor(id).dtype() != DType::boolean) id = cast(builder.tensor(id), DType::f32).id();
    };
    for (NodeId* id : {&attention.query, &attention.key, &attention.value}) widen(*id);
    if (attention.mask) widen(*attention.mask);
    return cast(builder.append(attention, result.shape(), DType::f32), result.dtype());
  }

  std::vector<bool> is_static_;
  std::map<NodeId, prim::Matmul> packings_;  // Each without its left.
};

}  // namespace

void lower_for_cpu(Graph& graph) {
  replace_nodes(graph, CpuLowering(graph));
  remove_dead_code(graph);
}

}  // namespace ingot
