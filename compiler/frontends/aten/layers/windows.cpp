// The arguments that describe a sliding window.
#include "compiler/frontends/aten/layers/windows.h"

namespace ingot::aten {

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
    slides.push_back({window[axis], strides[axis], paddings[axis], dilations[axis]});
    slides.back().require_valid(call.builder());
  }
  return slides;
}

}  // namespace ingot::aten
