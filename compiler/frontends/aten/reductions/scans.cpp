// Running folds along an axis, and finite differences and integrals.
#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/reductions/running.h"

namespace ingot::aten {
namespace {

Function accumulation(Reducer reducer) {
  return [=](const Call& call) {
    const Tensor x = call.tensor("self");
    return running(reducer, cast(x, call.dtype_or("dtype", sum_type(x.dtype()))), call.axis("dim", x.rank()));
  };
}

Function running_extreme(Reducer reducer) {
  return [=](const Call& call) {
    const Tensor x = call.tensor("self");
    const int axis = call.axis("dim", x.rank());
    return Tensors{running(reducer, x, axis), running_position(reducer, x, axis)};
  };
}

// `function` of each element and the next.
Tensor of_neighbours(Tensor x, int axis, const Binary& function) {
  const Expr pairs = x.builder().simplify(relu(x.size(axis) - 1));
  return elementwise(slice(x, axis, 0, pairs), slice(x, axis, 1, pairs), function);
}

Tensor differences(Tensor x, int axis) {
  return of_neighbours(x, axis, [](Expr a, Expr b) { return a.dtype() == DType::boolean ? a ^ b : b - a; });
}

Value diff(const Call& call) {
  Tensor x = call.tensor("self");
  expect_rank(x, 1, any_rank, "self");
  const int axis = call.axis("dim", x.rank());
  const int64_t order = call.integer("n");
  if (order < 0) throw UserError("n is {}, but cannot be negative", order);
  if (order == 0) return x;
  Tensors parts;
  DType type = x.dtype();
  for (const std::string_view name : {"prepend", "self", "append"}) {
    if (!call.has(name)) continue;
    parts.push_back(call.tensor(name));
    expect_rank(parts.back(), x.rank(), x.rank(), name);
    type = promote_types(type, parts.back().dtype());
  }
  for (Tensor& part : parts) part = cast(part, type);
  x = concatenate(parts, axis);
  for (int64_t i = 0; i < order && !x.size(axis).is(0); ++i) x = differences(x, axis);
  return x;
}

// The area of each strip of the trapezoid rule.
Tensor strips(const Call& call) {
  const Tensor y = call.tensor("y");
  expect_rank(y, 1, any_rank, "y");
  const int axis = call.axis("dim", y.rank());
  Value widths = call.has("x") ? call["x"] : call["dx"];
  if (const Tensor* given = widths.as<Tensor>()) {
    expect_rank(*given, 1, y.rank(), "x");
    const Tensor x = given->rank() == 1 ? along_axis(*given, axis, y.rank()) : with_rank(*given, y.rank());
    widths = differences(x, axis);
  }
  const Values operands{of_neighbours(y, axis, std::plus<>()), widths};
  return pointwise(call.builder(), operands, common_type(operands, Domain::to_float),
                   [](const Exprs& v) { return v[0] * v[1] * 0.5; });
}

// The slope at each point of the parabola through its neighbours, or at the ends of a line.
Tensor gradient_along(Tensor y, int axis, const Value& spacing, int64_t edge_order) {
  const Expr size = y.size(axis);
  y.builder().require(size > edge_order, {"a gradient needs more than {} points", {edge_order}});
  const Tensor* coordinates = spacing.as<Tensor>();
  const bool is_even = coordinates == nullptr || coordinates->rank() == 0;
  if (!is_even) require_shape(*coordinates, {size}, "spacing");
  const DType type = common_type({y, spacing}, Domain::to_float);
  const Tensor steps = as_tensor(y.builder(), spacing, compute_type(type));
  return y.builder().map(y.shape(), [&](const Index& i) {
    const auto value = [&](Expr at) { return cast(y.at(with(i, axis, at)), steps.dtype()); };
    const auto width = [&](Expr at) { return is_even ? steps.at({}) : steps.at({at + 1}) - steps.at({at}); };
    const auto slope = [&](Expr at) { return (value(at + 1) - value(at)) / width(at); };
    const Expr after = min(max(i[axis], 1), size - 2);
    const Expr before = relu(after - 1);
    const Expr bend = (slope(after) - slope(before)) / (width(before) + width(after));
    const Expr inner = is_even ? (value(after + 1) - value(before)) / (2 * width(before))
                               : slope(before) + (bend * width(before));
    const Expr first = edge_order == 1 ? slope(before) : slope(before) - (bend * width(before));
    const Expr last = edge_order == 1 ? slope(after) : slope(after) + (bend * width(after));
    return cast(choose(i[axis] == 0, first, choose(i[axis] == size - 1, last, inner)), type);
  });
}

Value gradient(const Call& call) {
  const Tensor y = call.tensor("self");
  const Axes axes = call.has("dim") && y.rank() > 0 ? call.axes("dim", y.rank()) : axis_range(0, y.rank());
  const int64_t edge_order = call.integer("edge_order");
  if (edge_order != 1 && edge_order != 2) throw UserError("edge_order is {}, not 1 or 2", edge_order);
  const Value spacing = call.has("spacing") ? call["spacing"] : Value(Expr(1));
  const auto* listed = spacing.as<Values>();
  if (listed != nullptr && listed->size() != axes.size()) throw UserError("each axis needs one spacing");
  Tensors results;
  for (size_t i = 0; i < axes.size(); ++i) {
    results.push_back(gradient_along(y, axes[i], listed != nullptr ? (*listed)[i] : spacing, edge_order));
  }
  return results;
}

Value vandermonde(const Call& call) {
  const Tensor given = with_rank(call.tensor("x"), 1);
  const Tensor x = cast(given, sum_type(given.dtype()));
  const Expr columns = call.has("N") ? call.size("N") : x.size(-1);
  const Tensor factors = call.builder().map(joined(x.shape(), {columns}), [&](const Index& i) {
    return choose(i.back() == 0, 1, x.at(without(i, x.rank())));
  });
  const Tensor powers = running(Reducer::product, factors, x.rank());
  if (!call.has("increasing") || call.flag("increasing")) return powers;
  return view(powers, powers.shape(),
              [&](const Index& i) { return with(i, x.rank(), columns - 1 - i.back()); });
}

void add_differences(Registry& registry) {
  registry.add("diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor",
               diff);
  const auto integral = [](const Call& call) {
    return sum(strips(call), {{call.axis("dim", call.tensor("y").rank())}});
  };
  const auto running_integral = [](const Call& call) {
    return running(Reducer::sum, strips(call), call.axis("dim", call.tensor("y").rank()));
  };
  const std::string_view uneven = "Tensor y, Tensor x, *, int dim=-1";
  const std::string_view even = "Tensor y, *, Scalar dx=1, int dim=-1";
  add_alike(registry, {"trapezoid.x", "trapz.x"}, uneven, integral);
  add_alike(registry, {"trapezoid.dx", "trapz.dx"}, even, integral);
  add_alike(registry, {"cumulative_trapezoid.x"}, uneven, running_integral);
  add_alike(registry, {"cumulative_trapezoid.dx"}, even, running_integral);
  for (const std::string_view overload : {"scalarint", "scalararray", "array", "scalarrayint",
                                          "scalarrayarray", "tensorarrayint", "tensorarray"}) {
    registry.add(fmt::format("gradient.{}(Tensor self, *, Scalar? spacing=None, int[]? dim=None, "
                             "int edge_order=1) -> Tensor[]",
                             overload),
                 gradient);
  }
}

}  // namespace

void add_scans(Registry& registry) {
  registry.add("cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
               accumulation(Reducer::sum));
  registry.add("cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
               accumulation(Reducer::product));
  registry.add("cummax(Tensor self, int dim) -> (Tensor values, Tensor indices)",
               running_extreme(Reducer::max));
  registry.add("cummin(Tensor self, int dim) -> (Tensor values, Tensor indices)",
               running_extreme(Reducer::min));
  add_alike(registry, {"logcumsumexp", "_logcumsumexp"}, "Tensor self, int dim", [](const Call& call) {
    const Tensor x = float_tensor(call, "self");
    return running_log_sum_exp(x, call.axis("dim", x.rank()));
  });
  registry.add({"vander(Tensor x, int? N=None, bool increasing=False) -> Tensor",
                "linalg_vander(Tensor x, *, SymInt? N=None) -> Tensor"},
               vandermonde);
  add_differences(registry);
}

}  // namespace ingot::aten
