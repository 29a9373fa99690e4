// Brings products, convolutions and attention into the forms that the CUDA back end has kernels for. The
// results are ordinary primitives, so those that depend only on weights still run on the CPU.
#include <algorithm>

#include "compiler/passes/composed.h"
#include "compiler/passes/cuda_limits.h"
#include "compiler/passes/passes.h"

namespace ingot {
namespace {

constexpr int64_t piece = 8;  // 16-bit floats in 16 bytes, the unit that tensor cores are fed in.

bool is_one_of_pieces(Expr size, int64_t unit, int64_t most) {
  const auto known = size.as_int();
  return known && *known > 0 && *known % unit == 0 && *known <= most;
}

Tensor padded_to_pieces(Tensor x, int axis) {
  const Expr extra = -x.size(axis) % piece;
  if (extra.is(0)) return x;
  const Exprs none(x.rank(), 0);
  return pad(x, none, with(none, axis, extra), integer(0, x.dtype()));
}

// Equal to `x`, and in memory with its axes in `order`. A constant that lies so already is not copied.
Tensor stored_in_order(Tensor x, const Axes& order) {
  const Tensor arranged = permute(x, order);
  const Tensor base = base_of(x);
  const Index axes = axes_of(arranged.shape());
  if (base.node().is<prim::Constant>() && same(base.shape(), arranged.shape()) &&
      same(index_in(base, arranged, axes).value_or(Index()), axes)) {
    return x;
  }
  Axes inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return permute(stored(arranged), inverse);
}

Tensor with_one_batch_axis(Tensor x) {
  const Shape& shape = x.shape();
  return reshape(x, {product({shape.begin(), shape.end() - 2}), x.size(-2), x.size(-1)});
}

Tensor multiply(Tensor left, Tensor right) {
  // One row reads each weight once, which a generated reduction does as fast, and with fusion.
  if (!is_float(left.dtype()) || left.size(-2).range().high <= 1 || are_tiny_matrices(left, right))
    return matmul_by_reduction(left, right);
  const Tensor rows = with_one_batch_axis(left);
  const Tensor product = left.builder().append(prim::Matmul{rows.id(), with_one_batch_axis(right).id()},
                                               with(rows.shape(), 2, right.size(-1)), left.dtype());
  return reshape(product, with(left.shape(), left.rank() - 1, right.size(-1)));
}

// Each output position's window as a row: [groups, batch * positions, window * channels of the group].
Tensor patches_of(Tensor input, const Shape& result, const Shape& weight, const prim::Convolution& conv) {
  const Shape positions = without(result, 1);
  const Shape taps = joined({weight.begin() + 2, weight.end()}, {weight[1]});
  const Tensor patches =
      input.builder().map(joined(joined({conv.groups}, positions), taps), [&](const Index& i) {
        Index source{i[1], i[0] * weight[1] + i.back()};
        Expr is_inside = boolean(true);
        for (int d = 0; d + 2 < input.rank(); ++d) {
          source.push_back(i[d + 2] * conv.window.stride[d] + i[input.rank() + d] * conv.window.dilation[d] -
                           conv.window.padding_before[d]);
          is_inside = is_inside && source.back() >= 0 && source.back() < input.size(d + 2);
        }
        return when(is_inside, input.at(source), integer(0, input.dtype()));
      });
  return reshape(patches, {conv.groups, product(positions), product(taps)});
}

Tensor convolution_by_product(Tensor result, const prim::Convolution& conv) {
  Builder& builder = result.builder();
  const Tensor weight = builder.tensor(conv.weight);
  const Tensor patches = patches_of(builder.tensor(conv.input), result.shape(), weight.shape(), conv);
  const Expr filters = weight.size(0) / conv.groups;
  const Tensor columns =
      reshape(move_axis(weight, 1, weight.rank() - 1), {conv.groups, filters, patches.size(2)});
  const Tensor products = multiply(patches, transpose(stored(columns), 1, 2));
  const Tensor channels_last =
      reshape(transpose(products, 0, 1), joined(without(result.shape(), 1), {weight.size(0)}));
  return move_axis(channels_last, result.rank() - 1, 1);
}

Tensor convolution_on_tensor_cores(Tensor result, const prim::Convolution& conv) {
  Builder& builder = result.builder();
  Tensor input = padded_to_pieces(builder.tensor(conv.input), 1);
  Tensor weight = padded_to_pieces(builder.tensor(conv.weight), 1);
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
  const prim::Convolution lowered{input.id(), stored_in_order(weight, {0, 2, 3, 1}).id(), window, 1};
  return reshape(builder.append(lowered, shape, result.dtype()), result.shape());
}

Tensor lower_convolution(Tensor result, const prim::Convolution& conv) {
  const Tensor weight = result.builder().tensor(conv.weight);
  const Expr channels = weight.size(1);
  constexpr int64_t fewest_channels_for_a_product = 16;
  if (!is_float(result.dtype()) || channels.is(0) || has_few_channels(weight) ||
      (conv.groups > 1 && channels.range().high < fewest_channels_for_a_product)) {
    return composed_convolution(result);
  }
  const bool suits_tensor_cores =
      is_half(result.dtype()) && conv.groups == 1 && result.rank() <= 4 && channels.is_constant();
  return suits_tensor_cores ? convolution_on_tensor_cores(result, conv)
                            : convolution_by_product(result, conv);
}

std::optional<Tensor> lower_attention(Tensor result, const prim::Attention& attention) {
  constexpr int64_t most_features = 128;
  const int64_t unit = 16 / byte_size(result.dtype());
  const bool has_kernel =
      (is_half(result.dtype()) ||
       (result.dtype() == DType::f32 && result.size(2).range().high <= most_single_queries)) &&
      is_one_of_pieces(result.size(3), unit, most_features) &&
      is_one_of_pieces(result.builder().tensor(attention.key).size(3), unit, most_features);
  if (has_kernel) return std::nullopt;
  return composed_attention(result, multiply);
}

class CudaLowering {
 public:
  explicit CudaLowering(const Graph& graph) : is_static_(find_static_nodes(graph)) {}

  std::optional<Tensor> operator()(Tensor result) {
    if (const auto* matmul = result.node().as<prim::Matmul>()) return lower_matmul(result, *matmul);
    if (const auto* conv = result.node().as<prim::Convolution>()) return lower_convolution(result, *conv);
    if (const auto* attention = result.node().as<prim::Attention>())
      return lower_attention(result, *attention);
    return std::nullopt;
  }

 private:
  Tensor lower_matmul(Tensor result, const prim::Matmul& matmul) {
    Tensor left = result.builder().tensor(matmul.left);
    Tensor right = result.builder().tensor(matmul.right);
    if (right.rank() != 2 || !is_static_[right.id()] || !is_float(result.dtype()))
      return multiply(left, right);
    if (is_half(result.dtype()) && left.size(0).range().high > 1) {
      left = padded_to_pieces(left, 1);
      right = padded_to_pieces(right, 0);
      // Unaligned rows of a wide result would slow the product by more than it costs to copy them out.
      constexpr int64_t narrowest_padded = 512;
      if (right.size(1).range().low >= narrowest_padded) right = padded_to_pieces(right, 1);
    }
    return slice(multiply(left, stored_in_order(right, {1, 0})), 1, 0, result.size(1));
  }

  std::vector<bool> is_static_;
};

// A call waits for its last check, so those that only look at inputs go before other work, in their order.
void check_inputs_first(Graph& graph) {
  std::vector<NodeId>& order = graph.body.nodes;
  std::vector<bool> is_light(graph.nodes.size());
  auto last = order.begin();
  for (; last != order.end(); ++last) {
    const Node& node = graph[*last];
    const bool is_leaf = node.is<prim::Input>() || node.is<prim::Constant>() || node.is<prim::State>();
    is_light[*last] = (is_leaf || node.is<prim::Map>() || node.is<prim::Check>()) &&
                      std::ranges::all_of(operands_of(node), [&](NodeId id) { return is_light[id]; });
    const bool is_barrier = node.is<prim::Item>() || !blocks_of(node).empty();
    if (is_barrier || (node.is<prim::Check>() && !is_light[*last])) break;
  }
  std::vector<bool> is_early(graph.nodes.size());
  for (auto id = std::reverse_iterator(last); id != order.rend(); ++id) {
    const Node& node = graph[*id];
    // A check may rely on what is bound or guarded before it, which so far needs only sizes.
    if (node.is<prim::Check>() || node.is<prim::Bind>() || node.is<prim::Guard>() || node.is<prim::Input>())
      is_early[*id] = true;
    if (!is_early[*id]) continue;
    for (const NodeId operand : operands_of(node)) is_early[operand] = true;
  }
  const std::vector<NodeId> old_order(order.begin(), last);
  const auto rest =
      std::ranges::copy_if(old_order, order.begin(), [&](NodeId id) { return is_early[id]; }).out;
  std::ranges::copy_if(old_order, rest, [&](NodeId id) { return !is_early[id]; });
}

}  // namespace

void lower_for_cuda(Graph& graph) {
  join_sibling_products(graph);
  replace_nodes(graph, CudaLowering(graph));
  remove_dead_code(graph);
  check_inputs_first(graph);
}

}  // namespace ingot
