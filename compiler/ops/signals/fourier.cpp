#include "compiler/ops/signals/fourier.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/fourier.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/subscripts.h"

namespace ingot {
namespace {

void check(Tensor x, const Transform& transform) {
  expect(x.dtype() == DType::f32 || x.dtype() == DType::f64, "a Fourier transform takes float32 or float64");
  expect_rank(x, 1, any_rank, "the signal");
  x.builder().require(transform.length > 0,
                      {"a Fourier transform cannot have the length {}", {transform.length}});
}

}  // namespace

Tensor with_length(Tensor x, int axis, Expr length) {
  const Exprs none(x.rank(), 0);
  return pad(x, none, with(none, axis, length - x.size(axis)), real(0, x.dtype()));
}

ComplexParts fourier_transform(const ComplexParts& x, const Transform& transform) {
  check(x.real, transform);
  return parts_of(
      fourier(with_length(paired(x), transform.axis, transform.length), Fourier::Reals::neither, transform));
}

ComplexParts transform_of_reals(Tensor x, const Transform& transform, bool is_onesided) {
  check(x, transform);
  const int axis = transform.axis;
  const ComplexParts half =
      parts_of(fourier(with_length(x, axis, transform.length), Fourier::Reals::operand, transform));
  if (is_onesided) return half;
  return complex_map(x.builder(), with(x.shape(), axis, transform.length), [&](const Index& i) {
    const Expr mirrored = transform.length - i[axis];
    const ComplexExpr z = element_of(half, with(i, axis, min(min(i[axis], mirrored), transform.length / 2)));
    return ComplexExpr{z.real, select(mirrored < i[axis], -z.imaginary, z.imaginary)};
  });
}

Tensor transform_to_reals(const ComplexParts& half, const Transform& transform) {
  check(half.real, transform);
  return fourier(with_length(paired(half), transform.axis, transform.length / 2 + 1), Fourier::Reals::result,
                 transform);
}

Tensor overlapped_frames(Tensor frames, Expr hop) {
  Builder& builder = frames.builder();
  const Expr count = frames.size(-2), size = frames.size(-1), depth = ceil_div(size, hop);
  const Shape batch = first_of(frames.shape(), frames.rank() - 2);
  const Expr hops = count + depth - 1;
  const Tensor sums = builder.reduce(
      Reducer::sum, joined(batch, {hops, hop}), {depth}, [&](const Index& i, const Index& back) {
        const Expr frame = i[batch.size()] - back[0], offset = i.back() + back[0] * hop;
        return when(frame >= 0 && frame < count && offset < size,
                    frames.at(joined(first_of(i, frames.rank() - 2), {frame, offset})),
                    real(0, frames.dtype()));
      });
  return slice(reshape(sums, joined(batch, {hops * hop})), frames.rank() - 2, 0, (count - 1) * hop + size);
}

}  // namespace ingot
