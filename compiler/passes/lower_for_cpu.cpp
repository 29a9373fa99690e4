// Brings products, convolutions and attention into the forms that kernels/cpu/library.h takes.
#include <map>

#include "compiler/passes/composed.h"
#include "compiler/passes/passes.h"

namespace ingot {
namespace {

constexpr int panel_width = 16;  // As in kernels/cpu/library.h.

bool computes_in_float32(Tensor x) { return compute_type(x.dtype()) == DType::f32; }

// [groups, columns, depth...] as [groups, panels, depth..., panel_width], padded with zeros.
Tensor packed(Tensor x) {
  const Shape shape = joined(with(x.shape(), 1, ceil_div(x.size(1), panel_width)), {panel_width});
  return stored(x.builder().map(shape, [&](const Index& i) {
    const Expr column = i[1] * panel_width + i.back();
    const Expr element = cast(x.at(with(without(i, x.rank()), 1, column)), DType::f32);
    return when(column < x.size(1), element, real(0, DType::f32));
  }));
}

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
    if (conv != nullptr && conv->panel_width == 0) return lower(result, *conv);
    if (const auto* attention = result.node().as<prim::Attention>()) return lower(result, *attention);
    return std::nullopt;
  }

 private:
  Tensor lower(Tensor result, const prim::Matmul& matmul) {
    if (!computes_in_float32(result)) return composed_matmul(result);
    Builder& builder = result.builder();
    const Tensor left = with_two_batch_axes(cast(builder.tensor(matmul.left), DType::f32));
    Tensor right = builder.tensor(matmul.right);
    prim::Matmul lowered{left.id(), -1};
    if (const auto weight = shared_weight(right)) {
      const auto [known, is_new] = packings_.try_emplace(weight->id());
      if (is_new) known->second = packed(unsqueeze(transpose(*weight, 0, 1), 0)).id();
      lowered.right = known->second;
      lowered.panel_width = panel_width;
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
    Tensor base = right;
    while (is_view(base.node())) base = right.builder().tensor(base.node().as<prim::Map>()->value.source());
    if (base.id() >= std::ssize(is_static_) || !is_static_[base.id()]) return std::nullopt;
    const Expr element = base.at(index_in(base, right, axes).value_or(Index()));
    const Index matrix_axes(axes.end() - 2, axes.end());
    const Expr first = substitute(element, matrix_axes, Index(2, 0));
    if (first.has_axis() || !collect(element, Op::symbol).empty()) return std::nullopt;
    return right.builder().map({right.size(-2), right.size(-1)},
                               [&](const Index& i) { return substitute(element, matrix_axes, i); });
  }

  static Tensor lower(Tensor result, const prim::Convolution& conv) {
    Builder& builder = result.builder();
    Tensor input = cast(builder.tensor(conv.input), compute_type(result.dtype()));
    Tensor weight = builder.tensor(conv.weight);
    const bool is_depthwise = conv.groups > 1 && weight.size(1).is(1);
    if (!computes_in_float32(result) || result.rank() > 4 || is_depthwise)
      return composed_convolution(result);
    prim::Window window = conv.window;
    Shape shape = result.shape();
    if (result.rank() == 3) {
      input = unsqueeze(input, 2);
      weight = unsqueeze(weight, 2);
      shape = inserted(shape, 2, 1);
      window = {{1, window.stride[0]},
                {1, window.dilation[0]},
                {0, window.padding_before[0]},
                {0, window.padding_after[0]}};
    }
    const Tensor grouped = reshape(move_axis(weight, 1, 3), {conv.groups, weight.size(0) / conv.groups,
                                                             weight.size(2), weight.size(3), weight.size(1)});
    const prim::Convolution lowered{input.id(), packed(grouped).id(), window, conv.groups, panel_width};
    return cast(reshape(builder.append(lowered, shape, DType::f32), result.shape()), result.dtype());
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
  std::map<NodeId, NodeId> packings_;
};

}  // namespace

void lower_for_cpu(Graph& graph) {
  replace_nodes(graph, CpuLowering(graph));
  remove_dead_code(graph);
}

}  // namespace ingot
