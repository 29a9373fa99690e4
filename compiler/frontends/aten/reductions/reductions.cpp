// Sums, products, extremes and tests over axes or segments.
#include <algorithm>

#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/reductions/segments.h"

namespace ingot::aten {
namespace {

// `self` in the type that its sum or product has.
Tensor summand(const Call& call) {
  const Tensor x = call.tensor("self");
  return cast(x, call.dtype_or("dtype", sum_type(x.dtype())));
}

Tensor without_nan(Tensor x) {
  return elementwise(x, [](Expr v) { return choose(is_nan(v), 0, v); });
}

Value multiply_out(const Call& call) {
  const Tensor x = summand(call);
  const Reduction over = reduction_of(call, x);
  return reduce(Reducer::product, x, over.axes, over.keep);
}

Value average(const Call& call) {
  const Tensor x = call.tensor("self");
  const Tensor typed = cast(x, call.dtype_or("dtype", x.dtype()));
  const DType type = common_type({typed}, Domain::floats);
  return cast(mean(is_half(type) ? cast(x, DType::f32) : typed, reduction_of(call, x)), type);
}

Value average_without_nan(const Call& call) {
  const Tensor x = summand(call);
  const DType type = common_type({x}, Domain::floats);
  const Reduction over = reduction_of(call, x);
  const Tensor count = sum(elementwise(x, [](Expr v) { return cast(!is_nan(v), DType::i64); }), over);
  return cast(sum(without_nan(widen(x)), over) / cast(count, compute_type(type)), type);
}

Value sum_to_size(const Call& call) {
  const Tensor x = call.tensor("self");
  const Shape shape = call.sizes("size");
  const int extra = x.rank() - static_cast<int>(shape.size());
  expect_rank(x, static_cast<int>(shape.size()), any_rank, "self");
  Axes axes = axis_range(0, extra);
  for (int axis = extra; axis < x.rank(); ++axis) {
    const Expr size = shape[axis - extra];
    if (call.builder().proves(size == x.size(axis))) continue;
    if (call.builder().decide(size == 1)) {
      axes.push_back(axis);
    } else {
      call.builder().require_equal(size, x.size(axis), "a size that is not summed");
    }
  }
  return axes.empty() ? x : reshape(sum(summand(call), {axes, KeepDim::yes}), shape);
}

Tensor extreme_of(const Call& call, Reducer reducer) {
  const Tensor x = call.tensor("self");
  return extreme(reducer, x, reduction_of(call, x));
}

Tensor position_of_extreme(const Call& call, Reducer reducer) {
  const Tensor x = call.tensor("self");
  return extreme_position(reducer, x, reduction_of(call, x));
}

Function truth_test(Reducer reducer) {
  return [=](const Call& call) {
    const Tensor x = call.tensor("self");
    Reduction over = reduction_of(call, x);
    if (call.has("dim") && call.sizes("dim").empty()) over.axes.clear();  // Here, no axis means none.
    const Tensor result = reduce(reducer, cast(x, DType::boolean), over.axes, over.keep);
    return x.dtype() == DType::u8 ? cast(result, DType::u8) : result;
  };
}

// The exclusive or of the elements as 64-bit words: each bit is the parity of its count.
Value hash(const Call& call) {
  if (call.integer("mode") != 0) throw UserError("only mode 0 is defined");
  const Tensor x = call.tensor("self");
  const Tensor words = elementwise(x, [](Expr v) {
    return is_float(v.dtype()) ? bit_cast(cast(v, DType::f64), DType::i64) : cast(v, DType::i64);
  });
  const Tensor places = call.builder().map({64}, [](const Index& i) { return i[0]; });
  const Tensor bits = elementwise(unsqueeze(words, x.rank()), places, [](Expr word, Expr place) {
    return apply(Op::shift_right, {word, place}) & 1;
  });
  const Tensor parities = elementwise(sum(bits, reduction_of(call, x)), places, [](Expr count, Expr place) {
    return apply(Op::shift_left, {count & 1, place});
  });
  return cast(sum(parities, {{parities.rank() - 1}}), DType::u64);
}

Reducer segment_reducer(const std::string& name) {
  if (name == "sum" || name == "mean") return Reducer::sum;
  if (name == "prod") return Reducer::product;
  if (name == "max" || name == "amax") return Reducer::max;
  if (name == "min" || name == "amin") return Reducer::min;
  throw UserError("'{}' is not a reduction", name);
}

Tensor segment_reduce(const Call& call) {
  const Tensor x = float_tensor(call, "data");
  const bool has_offsets = call.has("offsets");
  const Segments segments{call.tensor(has_offsets ? "offsets" : "lengths"), has_offsets,
                          !call.flag("unsafe")};
  SegmentFold fold{.reducer = segment_reducer(call.string("reduce")),
                   .averages = call.string("reduce") == "mean"};
  if (call.has("initial")) fold.initial = call.scalar("initial");
  return reduce_segments(x, call.axis("axis", x.rank()), segments, fold);
}

void add_sums(Registry& registry) {
  const std::string_view whole = "Tensor self, *, ScalarType? dtype=None";
  const std::string_view partial =
      "Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None";
  const auto add_up = [](const Call& call) {
    return sum(summand(call), reduction_of(call, call.tensor("self")));
  };
  add_alike(registry, {"sum"}, whole, add_up);
  add_alike(registry, {"sum.dim_IntList"}, partial, add_up);
  add_alike(registry, {"prod"}, whole, multiply_out);
  add_alike(registry, {"prod.dim_int"}, partial, multiply_out);
  add_alike(registry, {"mean"}, whole, average);
  add_alike(registry, {"mean.dim"}, partial, average);
  add_alike(registry, {"nanmean"}, partial, average_without_nan);
  add_alike(registry, {"nansum"}, partial, [](const Call& call) {
    const Tensor x = call.tensor("self");
    return sum(cast(without_nan(x), call.dtype_or("dtype", sum_type(x.dtype()))), reduction_of(call, x));
  });
  registry.add("sum_to_size(Tensor self, SymInt[] size) -> Tensor", sum_to_size);
  add_alike(registry, {"logsumexp", "special_logsumexp"}, "Tensor self, int[1] dim, bool keepdim=False",
            [](const Call& call) {
              const Tensor x = call.tensor("self");
              const DType type = float_type(x.dtype());
              return cast(log_sum_exp(cast(x, compute_type(type)), reduction_of(call, x)), type);
            });
  add_alike(registry, {"count_nonzero", "count_nonzero.dim_IntList"}, "Tensor self, int[1]? dim=None",
            [](const Call& call) {
              const Tensor x = call.tensor("self");
              return sum(cast(cast(x, DType::boolean), DType::i64), reduction_of(call, x));
            });
  registry.add("trace(Tensor self) -> Tensor", [](const Call& call) {
    const Tensor x = summand(call);
    expect_rank(x, 2, 2, "self");
    return sum_all(view(x, {min(x.size(0), x.size(1))}, [](const Index& i) { return Index{i[0], i[0]}; }));
  });
}

void add_extremes(Registry& registry, std::string_view name, Reducer reducer) {
  const auto value = [=](const Call& call) { return extreme_of(call, reducer); };
  registry.add(fmt::format("{}(Tensor self) -> Tensor", name), value);
  registry.add(fmt::format("a{}(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", name), value);
  registry.add(fmt::format("arg{}(Tensor self, int? dim=None, bool keepdim=False) -> Tensor", name),
               [=](const Call& call) { return position_of_extreme(call, reducer); });
  registry.add(fmt::format("{}.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)", name),
               [=](const Call& call) { return Tensors{value(call), position_of_extreme(call, reducer)}; });
}

}  // namespace

Reduction reduction_of(const Call& call, Tensor x, std::string_view name) {
  Axes axes = call.has(name) ? call.axes(name, x.rank()) : Axes{};
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) throw UserError("dim names an axis twice");
  if (axes.empty() || x.rank() == 0) axes = axis_range(0, x.rank());
  return {axes, call.flag("keepdim") ? KeepDim::yes : KeepDim::no};
}

void add_reductions(Registry& registry) {
  add_sums(registry);
  add_extremes(registry, "max", Reducer::max);
  add_extremes(registry, "min", Reducer::min);
  add_alike(registry, {"aminmax", "_aminmax", "_aminmax.dim"},
            "Tensor self, int? dim=None, bool keepdim=False", [](const Call& call) {
              return Tensors{extreme_of(call, Reducer::min), extreme_of(call, Reducer::max)};
            });
  const std::string_view tested = "Tensor self, int[1]? dim=None, bool keepdim=False";
  add_alike(registry, {"any", "any.dim", "any.dims", "_is_any_true"}, tested, truth_test(Reducer::max));
  add_alike(registry, {"all", "all.dim", "all.dims", "_is_all_true"}, tested, truth_test(Reducer::min));
  registry.add("hash_tensor(Tensor self, int[1] dim=[], *, bool keepdim=False, int mode=0) -> Tensor", hash);
  registry.add(
      "segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, "
      "Tensor? offsets=None, int axis=0, bool unsafe=False, Scalar? initial=None) -> Tensor",
      segment_reduce);
}

}  // namespace ingot::aten
