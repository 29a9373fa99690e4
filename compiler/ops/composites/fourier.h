// The discrete Fourier transform along one axis, unscaled.
#pragma once

#include "compiler/graph/operation.h"
#include "compiler/ops/signals/fourier.h"

namespace ingot {

// Its one scalar is the length. A complex operand or result has a last axis of 2, and one that is the
// transform of reals has only the first length / 2 + 1 elements.
class Fourier final : public Operation {
 public:
  static constexpr std::string_view kind = "fourier";
  enum class Reals : uint8_t { neither, operand, result };

  Fourier(Reals reals, int axis, Towards towards) : reals_(reals), axis_(axis), towards_(towards) {}

  Reals reals() const { return reals_; }
  int axis() const { return axis_; }
  Towards towards() const { return towards_; }
  Transform transform(const Application& application) const;
  Expr inner(const Shape& operand) const;  // How many sequences lie side by side.

  std::string_view name() const override { return kind; }
  std::string attributes() const override;
  Tensors compose(const Application& application) const override;
  Tensors batched(const Application& one, const Tensors& operands) const override;
  Expr work(const std::vector<Shape>& operands, const Shape& result) const override;

 private:
  Reals reals_;
  int axis_;
  Towards towards_;
};

Shape fourier_shape(Tensor operand, Fourier::Reals reals, const Transform& transform);
Tensor fourier(Tensor operand, Fourier::Reals reals, const Transform& transform);

// Planes are [1 or 2 parts, length, batch]. This transforms them, and gives the first `count` results.
using PlanesTransform = std::function<Tensor(Tensor planes, Expr count, int parts)>;
Tensor fourier_of_planes(const Application& application, const PlanesTransform& transformed);

}  // namespace ingot
