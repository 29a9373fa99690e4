// Reductions, running folds and sorting.
#include "compiler/ops/reductions/reductions.h"

#include <algorithm>

#include "compiler/frontends/onnx/operators/axes.h"
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/ordering/sorting.h"
#include "compiler/ops/ordering/unique.h"
#include "compiler/ops/reductions/running.h"
#include "compiler/ops/shapes/rearranging.h"

namespace ingot::onnx {
namespace {

using Fold = Tensor (*)(Tensor, const Reduction&);

Tensor as_floats(Tensor x) { return is_float(x.dtype()) ? x : cast(x, DType::f64); }

// Each axis becomes two, one kept and one folded, of which one has size 1.
Tensor fold_by_data(Tensor x, const AxisList& axes, KeepDim keep, Fold fold) {
  const int rank = x.rank();
  Shape kept, folded;
  for (int axis = 0; axis < rank; ++axis) {
    kept.push_back(select(axes.has(axis), 1, x.size(axis)));
    folded.push_back(select(axes.has(axis), x.size(axis), 1));
  }
  const Tensor doubled = view(x, joined(kept, folded), [&](Index i) {
    for (int axis = 0; axis < rank; ++axis) i[axis] = i[axis] + i[rank + axis];
    return first_of(i, rank);
  });
  const Tensor result = fold(doubled, {axis_range(rank, 2 * rank)});
  return keep == KeepDim::yes ? result : reshape(result, axes.removed_from(x.shape()));
}

KeepDim keep_of(const Call& call) { return call.flag("keepdims", true) ? KeepDim::yes : KeepDim::no; }

// The call's fold, for any tensor like its input.
std::function<Tensor(Tensor, Fold)> reduction_of(const Call& call) {
  const int rank = call.tensor(0).rank();
  const Exprs given = call.sizes(1, "axes").value_or(Exprs());
  const bool takes_all = !call.flag("noop_with_empty_axes") && given.empty();
  const AxisList axes =
      takes_all ? AxisList::first(call.builder(), rank, rank) : AxisList(call.builder(), given, rank);
  return [axes, keep = keep_of(call)](Tensor x, Fold fold) {
    if (!axes.is_fixed()) return cast(fold_by_data(widen(x), axes, keep, fold), x.dtype());
    Axes ascending = axes.fixed();
    std::ranges::sort(ascending);
    return cast(fold(widen(x), {ascending, keep}), x.dtype());
  };
}

Value summed(const Call& call) {
  const auto reduction = reduction_of(call);
  Value total{reduction(call.tensor(0), sum)};
  if (const auto exponents = call.value(0).exponents)
    total.logarithm = [=] {
      return cast(reduction(widen(*exponents), unshifted_log_sum_exp), exponents->dtype());
    };
  return total;
}

template <Reducer reducer>
Tensor plain(Tensor x, const Reduction& over) {
  return reduce(reducer, x, over.axes, over.keep);
}

Tensor position_of_extreme(const Call& call, Reducer reducer) {
  const Tensor x = call.tensor(0);
  const int axis = call.axis(x.rank(), 0);
  const Reduction over{{axis}, keep_of(call)};
  if (!call.flag("select_last_index")) return extreme_position(reducer, x, over);
  return elementwise(extreme_position(reducer, flipped(x, {axis}), over),
                     [&](Expr from_end) { return cast(x.size(axis) - 1, DType::i64) - from_end; });
}

Tensor cumulative(const Call& call, Reducer reducer) {
  const bool is_exclusive = call.flag("exclusive"), is_reversed = call.flag("reverse");
  return along(call.tensor(0), call.size(1), [&](Tensor x, int axis) {
    Tensor totals = cast(running(reducer, is_reversed ? flipped(x, {axis}) : x, axis), x.dtype());
    const Exprs none(x.rank(), 0);
    if (is_exclusive)
      totals = pad(totals, with(none, axis, 1), with(none, axis, -1), identity_of(reducer, x.dtype()));
    return is_reversed ? flipped(totals, {axis}) : totals;
  });
}

Tensors largest(const Call& call) {
  const Tensor x = call.tensor(0);
  call.ignore({"sorted"});
  return top_k(x, call.has(1) ? call.size(1) : Expr(call.count("k")), call.axis(x.rank(), -1),
               call.flag("largest", true) ? Direction::descending : Direction::ascending);
}

Tensors distinct(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.find("axis") != nullptr ? call.tensor(0) : flattened(call.tensor(0));
  const int axis = call.axis(x.rank(), 0);
  const UniqueSlices found = unique(x, {.axis = axis, .wants_inverse = true, .wants_counts = true});
  const Tensor inverse = found.inverse.value(), counts = found.counts.value();
  const auto first_places = [&](Tensor targets) {
    const Tensor none = full(builder, counts.shape(), highest_value(DType::i64));
    return builder.scatter(none, targets.shape(), {Reducer::min}, [&](const Index& i) {
      return Write{{trusted(targets.at(i), counts.size(0))}, i[0]};
    });
  };
  const Tensor firsts = first_places(inverse);
  if (call.flag("sorted", true)) return {found.values, firsts, inverse, counts};
  const Tensors by_first = sorted(firsts, 0, Direction::ascending);
  const Tensor order = by_first[1];
  return {take_at(found.values, axis, order), by_first[0], take_at(first_places(order), 0, inverse),
          take_at(counts, 0, order)};
}

Tensor over_space(const Call& call, const std::function<Tensor(Tensor, const Reduction&)>& fold) {
  const Tensor x = call.floats(0, 2);
  return fold(x, {axis_range(2, x.rank()), KeepDim::yes});
}

}  // namespace

void add_reductions(Registry& registry) {
  const auto add = [&](std::string_view name, Fold fold) {
    registry.add(name, [fold](const Call& call) { return reduction_of(call)(call.tensor(0), fold); });
  };
  registry.add("ReduceSum", summed);
  add("ReduceProd", plain<Reducer::product>);
  add("ReduceMax", plain<Reducer::max>);
  add("ReduceMin", plain<Reducer::min>);
  add("ReduceMean", [](Tensor x, const Reduction& over) { return mean(as_floats(x), over); });
  add("ReduceSumSquare", [](Tensor x, const Reduction& over) { return sum(elementwise(x, square), over); });
  add("ReduceL1", [](Tensor x, const Reduction& over) {
    return sum(elementwise(x, [](Expr value) { return abs(value); }), over);
  });
  add("ReduceL2", [](Tensor x, const Reduction& over) { return vector_norm(as_floats(x), 2, over); });
  add("ReduceLogSum", [](Tensor x, const Reduction& over) {
    return elementwise(sum(as_floats(x), over), [](Expr total) { return log(total); });
  });
  add("ReduceLogSumExp", [](Tensor x, const Reduction& over) { return log_sum_exp(as_floats(x), over); });
  registry.add("GlobalAveragePool", [](const Call& call) { return over_space(call, mean); });
  registry.add("GlobalMaxPool", [](const Call& call) { return over_space(call, plain<Reducer::max>); });
  registry.add("GlobalLpPool", [](const Call& call) {
    return over_space(call, [&](Tensor x, const Reduction& over) {
      return vector_norm(x, static_cast<double>(call.count("p", 2)), over);
    });
  });
  registry.add("ArgMax", [](const Call& call) { return position_of_extreme(call, Reducer::max); });
  registry.add("ArgMin", [](const Call& call) { return position_of_extreme(call, Reducer::min); });
  registry.add("CumSum", [](const Call& call) { return cumulative(call, Reducer::sum); });
  registry.add("CumProd", [](const Call& call) { return cumulative(call, Reducer::product); });
  registry.add("LogCumSumExp", [](const Call& call) {
    const Tensor x = call.floats(0);
    return cast(running_log_sum_exp(widen(x), call.axis(x.rank(), 0)), x.dtype());
  });
  registry.add("TopK", largest);
  registry.add("Unique", distinct);
}

}  // namespace ingot::onnx
