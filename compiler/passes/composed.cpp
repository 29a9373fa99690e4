#include "compiler/passes/composed.h"

namespace ingot {
namespace {

Expr widened_product(Expr a, Expr b) {
  return cast(a, compute_type(a.dtype())) * cast(b, compute_type(b.dtype()));
}

Tensor shared_heads(Tensor x, Expr heads) {
  const Expr sharers = heads / x.size(1);
  if (same(heads, x.size(1))) return x;
  return view(x, with(x.shape(), 1, heads), [&](const Index& i) { return with(i, 1, i[1] / sharers); });
}

}  // namespace

Tensor matmul_by_reduction(Tensor left, Tensor right) {
  const int last = left.rank() - 1;
  const Tensor sums = left.builder().reduce(Reducer::sum, with(left.shape(), last, right.size(-1)),
                                            {left.size(-1)}, [&](const Index& i, const Index& k) {
                                              return widened_product(left.at(with(i, last, k[0])),
                                                                     right.at(with(i, last - 1, k[0])));
                                            });
  return cast(sums, left.dtype());
}

bool are_tiny_matrices(Tensor left, Tensor right) {
  constexpr int64_t most_multiplications = 128;
  return left.rank() > 2 &&
         (left.size(-2) * left.size(-1) * right.size(-1) <= most_multiplications).is_true();
}

bool has_few_channels(Tensor weight) { return (weight.size(0) <= 3 && weight.size(1) <= 4).is_true(); }

Tensor composed_matmul(Tensor result) {
  const auto& matmul = std::get<prim::Matmul>(result.node().primitive);
  return matmul_by_reduction(result.builder().tensor(matmul.left), result.builder().tensor(matmul.right));
}

Tensor composed_convolution(Tensor result) {
  Builder& builder = result.builder();
  const auto& conv = std::get<prim::Convolution>(result.node().primitive);
  const Tensor input = builder.tensor(conv.input);
  // Filters go last, where the vectors run when channels are last.
  const Tensor weight = stored(move_axis(builder.tensor(conv.weight), 0, input.rank() - 1));
  const Expr filters_in_group = weight.size(-1) / conv.groups;
  const Shape taps = without(weight.shape(), weight.rank() - 1);
  const Tensor sums =
      builder.reduce(Reducer::sum, result.shape(), taps, [&](const Index& i, const Index& tap) {
        Index source{i[0], i[1] / filters_in_group * taps[0] + tap[0]};
        Expr is_inside = boolean(true);
        for (int d = 0; d + 2 < input.rank(); ++d) {
          const prim::Window& window = conv.window;
          source.push_back(i[d + 2] * window.stride[d] + tap[d + 1] * window.dilation[d] -
                           window.padding_before[d]);
          is_inside = is_inside && source.back() >= 0 && source.back() < input.size(d + 2);
        }
        const Expr element = when(is_inside, input.at(source), integer(0, input.dtype()));
        return widened_product(element, weight.at(joined(tap, {i[1]})));
      });
  return cast(sums, result.dtype());
}

Tensor composed_attention(Tensor result, const std::function<Tensor(Tensor, Tensor)>& multiply) {
  Builder& builder = result.builder();
  const auto& attention = std::get<prim::Attention>(result.node().primitive);
  const DType type = compute_type(result.dtype());
  const auto operand = [&](NodeId id) {
    return shared_heads(cast(builder.tensor(id), type), result.size(1));
  };
  const Tensor products = multiply(operand(attention.query), transpose(operand(attention.key), 2, 3));
  const Tensor scores = builder.map(products.shape(), [&](const Index& i) {
    Expr score = products.at(i) * cast(attention.scale, type);
    if (attention.mask) {
      const Expr mask = builder.tensor(*attention.mask).at(i);
      score =
          mask.dtype() == DType::boolean ? select(mask, score, lowest_value(type)) : score + cast(mask, type);
    }
    return attention.is_causal ? select(i[3] <= i[2], score, lowest_value(type)) : score;
  });
  return cast(multiply(softmax(scores, 3, /*empty_is_zero=*/true), operand(attention.value)), result.dtype());
}

}  // namespace ingot
