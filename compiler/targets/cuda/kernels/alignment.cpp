#include "compiler/targets/cuda/kernels/alignment.h"

#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/passes/quantised/coding.h"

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

bool would_widen(Tensor x) {
  if (!x.numel().is_constant() || x.numel().range().low <= small_table) return false;
  const Tensor matrix = x.rank() == 2 ? x : transpose(reshape(x, {x.size(0), x.numel() / x.size(0)}), 0, 1);
  return read_coding(matrix).bits < bit_width(x.dtype());
}

bool starts_aligned(const Operand& view, DType type) { return is_aligned(view.offset, type); }

bool has_aligned_runs(const Operand& view, DType type) {
  return starts_aligned(view, type) &&
         std::ranges::count_if(view.strides, [&](Expr stride) { return !is_aligned(stride, type); }) == 1;
}

}  // namespace ingot::codegen::cuda
