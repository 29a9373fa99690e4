// The geometry of sliding windows.
#include "compiler/frontends/aten/layers/windows.h"

namespace ingot::aten {

Expr Slide::count(Builder& builder, Expr length, bool rounds_up) const {
  Expr slack = 2 * padding - reach();
  if (rounds_up) slack = min(slack + stride - 1, padding - 1);
  builder.require(length + slack >= 0,
                  {"a window of {} does not fit a size of {} with padding {}", {reach(), length, padding}});
  return builder.simplify((length + slack) / stride + 1);
}

Exprs per_axis(const Call& call, std::string_view name, int rank) {
  Exprs values = call.sizes(name);
  if (values.size() == 1) values.resize(rank, Expr(values.front()));
  if (std::ssize(values) != rank)
    throw UserError("'{}' has {} values, but needs {}", name, values.size(), rank);
  return values;
}

Slides slides_of(const Call& call, const Shape& window) {
  const int rank = static_cast<int>(window.size());
  const auto argument = [&](std::string_view name, const Exprs& otherwise) {
    const bool is_given = call.has(name) && !call[name].as<std::string>() && !call.sizes(name).empty();
    return is_given ? per_axis(call, name, rank) : otherwise;
  };
  const Exprs strides = argument("stride", window);
  const Exprs paddings = argument("padding", Exprs(rank, Expr(0)));
  const Exprs dilations = argument("dilation", Exprs(rank, Expr(1)));
  Slides slides;
  for (int axis = 0; axis < rank; ++axis) {
    const Slide slide{window[axis], strides[axis], paddings[axis], dilations[axis]};
    for (const Expr is_valid : {slide.size > 0, slide.stride > 0, slide.padding >= 0, slide.dilation > 0}) {
      call.builder().require(is_valid, {"a window cannot have size {}, stride {}, padding {} and dilation {}",
                                        {slide.size, slide.stride, slide.padding, slide.dilation}});
    }
    slides.push_back(slide);
  }
  return slides;
}

}  // namespace ingot::aten
