#include "compiler/targets/cuda/kernels/alignment.h"

#include <algorithm>

namespace ingot::codegen::cuda {
namespace {

bool is_aligned(Expr elements, DType type) { return (elements * byte_size(type) % vector_bytes).is(0); }

}  // namespace

Tensor padded_to_vectors(Tensor x, int axis) {
  const Expr extra = -x.size(axis) % vector_elements(x.dtype());
  if (extra.is(0)) return x;
  const Exprs none(x.rank(), 0);
  return pad(x, none, with(none, axis, extra), integer(0, x.dtype()));
}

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

bool starts_aligned(const Operand& view, DType type) { return is_aligned(view.offset, type); }

bool has_aligned_runs(const Operand& view, DType type) {
  return starts_aligned(view, type) &&
         std::ranges::count_if(view.strides, [&](Expr stride) { return !is_aligned(stride, type); }) == 1;
}

}  // namespace ingot::codegen::cuda
