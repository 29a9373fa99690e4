// Convolution over one to three axes of space.
#pragma once

#include "compiler/ops/composites/matmul.h"

namespace ingot {

// One entry for each axis of space.
struct Window {
  std::vector<int64_t> stride;
  std::vector<int64_t> dilation;
  Exprs padding_before;
  Exprs padding_after;
};

// [batch, channels, space...] with [filters, channels / groups, window...], plus a bias [filters] if there
// is one. It sums and rounds as Matmul does. The node's scalars are the paddings.
class Convolution final : public Operation {
 public:
  enum Operand : uint8_t { input, weight, bias };
  static constexpr std::string_view kind = "convolution";

  // Most kernels put the result's channels last.
  Convolution(const Window& window, int64_t groups, std::optional<int> contiguous_axis = 1)
      : stride_(window.stride),
        dilation_(window.dilation),
        groups_(groups),
        contiguous_axis_(contiguous_axis) {}

  Window window(const prim::Composite& node) const;
  int64_t groups() const { return groups_; }

  std::string_view name() const override { return kind; }
  std::string attributes() const override;
  Tensors compose(const Application& convolution) const override;
  Tensors batched_with_shared_weights(const Application& one, Tensor first) const override;
  Expr work(const std::vector<Shape>& operands, const Shape& result) const override;
  std::optional<int> contiguous_axis() const override { return contiguous_axis_; }

 private:
  std::vector<int64_t> stride_, dilation_;
  int64_t groups_;
  std::optional<int> contiguous_axis_;
};

// A convolution as plain values, which a front end fills and a kernel reshapes.
struct ConvolutionProblem {
  Tensor input, weight;
  std::optional<Tensor> bias;
  Window window;
  int64_t groups = 1;

  static ConvolutionProblem of(const Application& convolution);

  Shape result_shape() const;
  prim::Composite composite() const;

  // One axis of space becomes two, the first of size 1. More axes stay as they are.
  ConvolutionProblem with_two_axes() const;

  // What `tap` of the window at `position` reads in `channel`: zero in the padding.
  Expr input_at(Expr image, Expr channel, std::span<const Expr> position, std::span<const Expr> tap) const;
};

Tensor convolve(ConvolutionProblem problem, Rounding rounding = Rounding::to_operands);

// Unrounded `sums` [batch, filters, space...], with the bias if there is one, as `type`.
Tensor with_filter_bias(Tensor sums, const std::optional<Tensor>& bias, DType type);

// A result for each tap of each filter would not be much larger than the input.
bool has_few_taps(const ConvolutionProblem& problem);

// Each tap becomes a filter of its own in one float32 product, whose results are then shifted and added.
bool suits_taps(const ConvolutionProblem& problem, int64_t most_filters);
Tensor convolve_by_taps(const ConvolutionProblem& problem, DType type);

// Whether it has so few channels and filters that they would leave a GEMM's tile nearly empty.
bool is_thin(const ConvolutionProblem& problem, const Costs& costs);

}  // namespace ingot
