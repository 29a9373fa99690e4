#include "compiler/ops/composites/fourier.h"

#include <fmt/format.h>

#include "compiler/ops/formulas.h"
#include "compiler/ops/signals/fourier_stages.h"

namespace ingot {
namespace {

// These elements of a real sequence's transform are their own conjugates.
Expr is_real_at(const Index& index, const Transform& transform) {
  return index[transform.axis] == 0 || 2 * index[transform.axis] == transform.length;
}

// The mirrored half adds the conjugate of what the given half does, which doubles the real part.
ComplexParts doubled(const ComplexParts& half, const Transform& transform) {
  return complex_map(half.real.builder(), half.real.shape(), [&](const Index& i) {
    const Expr is_real = is_real_at(i, transform);
    return ComplexExpr{select(is_real, half.real.at(i), 2 * half.real.at(i)),
                       choose(is_real, 0, 2 * half.imaginary.at(i))};
  });
}

Tensor as_planes(const Tensors& parts, const Transform& transform) {
  Tensors planes;
  for (const Tensor part : parts)
    planes.push_back(
        unsqueeze(move_axis(with_length(part, transform.axis, transform.length), transform.axis, 0), 0));
  const Expr batch = product(without(parts[0].shape(), transform.axis));
  return reshape(concatenate(planes, 0), {parts.size(), transform.length, batch});
}

}  // namespace

Transform Fourier::transform(const Application& application) const {
  return {axis_, application.composite().scalars[0], towards_};
}

Expr Fourier::inner(const Shape& operand) const {
  return product({operand.begin() + axis_ + 1, operand.end() - (reals_ == Reals::operand ? 0 : 1)});
}

std::string Fourier::attributes() const {
  const char* const reals[] = {"", ", of reals", ", to reals"};
  return fmt::format("axis {}, to {}{}", axis_, towards_ == Towards::samples ? "samples" : "frequencies",
                     reals[static_cast<int>(reals_)]);
}

Tensors Fourier::compose(const Application& application) const {
  return {fourier_of_planes(application, [&](Tensor planes, Expr count, int parts) {
    return transform_by_products(stored(planes), towards_, {count, parts});
  })};
}

Tensors Fourier::batched(const Application& one, const Tensors& operands) const {
  return {fourier(operands[0], reals_, {axis_ + 1, transform(one).length, towards_})};
}

Expr Fourier::work(const std::vector<Shape>& /*operands*/, const Shape& result) const {
  return approximate_count(result) * log(cast(max(result[axis_], 1), DType::f64)) * 2;
}

Shape fourier_shape(Tensor operand, Fourier::Reals reals, const Transform& transform) {
  if (reals == Fourier::Reals::neither) return operand.shape();
  if (reals == Fourier::Reals::operand)
    return joined(with(operand.shape(), transform.axis, transform.length / 2 + 1), {2});
  return with(without(operand.shape(), operand.rank() - 1), transform.axis, transform.length);
}

Tensor fourier(Tensor operand, Fourier::Reals reals, const Transform& transform) {
  const auto operation = std::make_shared<Fourier>(reals, transform.axis, transform.towards);
  Builder& builder = operand.builder();
  return builder.composite({operation, {operand.id()}, {builder.simplify(transform.length)}},
                           fourier_shape(operand, reals, transform), operand.dtype())[0];
}

Tensor fourier_of_planes(const Application& application, const PlanesTransform& transformed) {
  const Fourier::Reals reals = application.operation<Fourier>().reals();
  const Transform transform = application.operation<Fourier>().transform(application);
  Tensors parts{application.operand(0)};
  if (reals != Fourier::Reals::operand) {
    const ComplexParts given = parts_of(parts[0]);
    const ComplexParts x = reals == Fourier::Reals::result ? doubled(given, transform) : given;
    parts = {x.real, x.imaginary};
  }
  const Expr count = application.result().size(transform.axis);
  const Tensor planes =
      transformed(as_planes(parts, transform), count, reals == Fourier::Reals::result ? 1 : 2);
  const Shape shape = inserted(without(parts[0].shape(), transform.axis), 0, count);
  const auto part = [&](int which) {
    return move_axis(reshape(pick(planes, 0, which), shape), 0, transform.axis);
  };
  if (reals == Fourier::Reals::result) return part(0);
  if (reals == Fourier::Reals::neither) return paired({part(0), part(1)});
  const Tensor imaginary = part(1);
  return paired({part(0), application.builder().map(imaginary.shape(), [&](const Index& i) {
                   return choose(is_real_at(i, transform), 0, imaginary.at(i));
                 })});
}

}  // namespace ingot
