// Fourier transforms. The kernel takes lengths without a large prime factor, and others become convolutions.
#include "compiler/ops/composites/fourier.h"

#include "compiler/ops/signals/fourier_stages.h"
#include "compiler/ops/subscripts.h"
#include "compiler/targets/cpu/call_source.h"
#include "kernels/cpu/agreed_sizes.h"

namespace ingot::codegen::cpu {
namespace {

using Reals = Fourier::Reals;

// A dynamic length may have only one factor above 13.
Expr suits_kernel(Builder& builder, Expr length) {
  if (auto rest = length.as_int()) {
    for (int64_t factor = 2; factor <= ingot::cpu::largest_fourier_prime; ++factor) {
      while (*rest % factor == 0) *rest /= factor;
    }
    return boolean(*rest == 1);
  }
  for (const int64_t power : {65536, 256, 16, 4, 2, 6561, 81, 9, 3, 625, 25, 5, 49, 7, 121, 11, 13})
    length = builder.bind(select(length % power == 0, length / power, length), "fourier_rest", {.low = 0});
  return length <= ingot::cpu::largest_fourier_prime;
}

class FourierKernel final : public LibraryKernel {
 public:
  FourierKernel() : LibraryKernel("FFT", Fourier::kind) {}

  Lowered lower(const Application& application, const Selection& selection) const override {
    Builder& builder = application.builder();
    const Reals reals = application.operation<Fourier>().reals();
    const Transform transform = application.operation<Fourier>().transform(application);
    if (transform.length.range().high <= selection.machines.costs().composed_fourier)
      return Declined{"it is too short"};
    const Expr suits = suits_kernel(builder, transform.length);
    const auto whole = [&](Tensor planes, Towards towards) {
      const Tensor rows = transpose(planes, 0, 2);
      return transpose(transformed(rows, Reals::neither, {1, planes.size(1), towards}), 0, 2);
    };
    const auto as_complex = [&](Tensor planes, Expr count, int parts) {
      const auto directly = [&] {
        const Tensor all = whole(with_length(planes, 0, 2), transform.towards);
        return Tensors{slice(slice(all, 0, 0, parts), 1, 0, count)};
      };
      const auto by_convolution = [&] {
        const Expr padded = smooth_length(builder, 2 * transform.length - 1);
        return Tensors{transform_by_convolution(planes, transform.towards, {count, parts}, padded, whole)};
      };
      return builder.cond(reals == Reals::neither ? boolean(false) : suits, directly, by_convolution)[0];
    };
    return builder.cond(
        reals == Reals::neither ? suits : suits && transform.length % 2 == 0,
        [&] { return Tensors{transformed(application.operand(0), reals, transform)}; },
        [&] { return Tensors{fourier_of_planes(application, as_complex)}; });
  }

  void emit(CallSource& source) const override {
    const auto& operation = source.call().operation<Fourier>();
    const Shape& sizes = source.operand(0).sizes;
    const bool is_double = source.type_of(source.operand(0)) == DType::f64;
    source.invoke(library_header, is_double ? "double_fourier_transform" : "fourier_transform",
                  {{"in", source.address(source.operand(0))},
                   {"out", source.address(source.call().result())},
                   {"outer", source.scalar(product(first_of(sizes, operation.axis())))},
                   {"length", source.scalar(source.call().composite.scalars[0])},
                   {"inner", source.scalar(operation.inner(sizes))},
                   {"sign", std::to_string(sign_of(operation.towards()))},
                   {"from_reals", source.scalar(boolean(operation.reals() == Reals::operand))},
                   {"to_reals", source.scalar(boolean(operation.reals() == Reals::result))}});
  }

 private:
  // Complex sequences may lie side by side, if enough of them do and they fit the cache.
  static bool stays_in_columns(Tensor x, Reals reals, const Transform& transform) {
    constexpr int64_t fewest = 8, longest = 4096;
    const Expr inner = product({x.shape().begin() + transform.axis + 1, x.shape().end()}) / 2;
    const Builder& builder = x.builder();
    return reals == Reals::neither && !builder.proves(inner < fewest) &&
           !builder.proves(transform.length > longest) &&
           (builder.proves(inner >= fewest) || builder.proves(transform.length <= longest));
  }

  Tensor transformed(Tensor x, Reals reals, const Transform& transform) const {
    const int last = x.rank() - (reals == Reals::operand ? 1 : 2);
    const int axis = stays_in_columns(x, reals, transform) ? transform.axis : last;
    const Tensor operand = move_axis(x, transform.axis, axis);
    const prim::Composite node{
        std::make_shared<Fourier>(reals, axis, transform.towards), {operand.id()}, {transform.length}};
    const Shape shape = fourier_shape(operand, reals, {axis, transform.length});
    return move_axis(call(x.builder(), node, shape, x.dtype())[0], axis, transform.axis);
  }
};

}  // namespace

const Implementation& fourier_kernel() { return instance_of<FourierKernel>(); }

}  // namespace ingot::codegen::cpu
