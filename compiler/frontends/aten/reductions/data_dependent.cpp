// Operators whose result's size depends on the data: nonzero, unique, repeat_interleave and bincount.
#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/composites/sort.h"

namespace ingot::aten {
namespace {

Tensor nonzero(Tensor x) {
  const Tensor positions = true_positions(cast(x, DType::boolean));
  return x.builder().map({positions.size(0), x.rank()}, [&](const Index& i) {
    return entry_at(unflatten_index(trusted(positions.at({i[0]}), x.numel()), x.shape()), i[1]);
  });
}

Tensors nonzero_by_axis(Tensor x) {
  const Tensor table = nonzero(with_rank(x, 1));
  Tensors columns;
  for (int axis = 0; axis < std::max(x.rank(), 1); ++axis) columns.push_back(pick(table, 1, axis));
  return columns;
}

Tensor nonzero_static(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.tensor("self");
  const Expr size = call.size("size");
  const Tensor flags = cast(flattened(x), DType::boolean);
  const Tensor counts = scan(Reducer::sum, cast(flags, DType::i64));
  const Tensor filler = full(builder, {size, x.rank()}, cast(call.size("fill_value"), DType::i64));
  return builder.scatter(filler, {x.numel(), x.rank()}, {.is_unique = true}, [&](const Index& i) {
    const Expr row = counts.at({i[0]}) - 1;
    return Write{.index = {trusted(row, size), i[1]},
                 .value = cast(entry_at(unflatten_index(i[0], x.shape()), i[1]), DType::i64),
                 .mask = flags.at({i[0]}) && row < cast(size, DType::i64)};
  });
}

// The order that sorts a matrix's rows: a stable sort by each column, from the last to the first.
Tensor row_order(Tensor rows) {
  Builder& builder = rows.builder();
  const Expr count = rows.size(0);
  if (rows.size(1).is(1)) return argsort(pick(rows, 1, 0), false, count);
  const auto has_columns = [&](const Tensors& state) { return builder.item(state[1], "columns_left") > 0; };
  const auto sort_by_column = [&](const Tensors& state) {
    const Tensor column = elementwise(state[1], [](Expr left) { return left - 1; });
    const Tensor keys = take_at(take_at(rows, 1, column), 0, state[0]);
    return Tensors{take_at(state[0], 0, argsort(keys, false, count)), column};
  };
  return builder
      .loop({iota(builder, count), full(builder, {}, cast(rows.size(1), DType::i64))}, has_columns,
            sort_by_column)
      .front();
}

// The distinct slices along the call's dimension, or the distinct elements; then the inverse and the counts.
Values distinct(const Call& call, bool sorts) {
  Builder& builder = call.builder();
  const Tensor self = call.tensor("self");
  const bool is_whole = !call.has("dim");
  const Tensor x = is_whole ? flattened(self) : with_rank(self, 1);
  const int axis = is_whole ? 0 : call.axis("dim", x.rank());
  const Expr count = x.size(axis);
  const Tensor rows = reshape(move_axis(x, axis, 0), {count, product(without(x.shape(), axis))});
  const Tensor order = sorts ? row_order(rows) : iota(builder, count);
  const Tensor sorted = take_at(rows, 0, order);
  const Tensor differs =
      builder.reduce(Reducer::max, {count}, {rows.size(1)}, [&](const Index& i, const Index& column) {
        return sorted.at({i[0], column[0]}) != sorted.at({max(i[0] - 1, 0), column[0]});
      });
  const Tensor is_first = builder.map({count}, [&](const Index& i) { return i[0] == 0 || differs.at(i); });
  const Tensor starts = true_positions(is_first);

  Values results{take_at(x, axis, take_at(order, 0, starts)), {}, {}};
  if (call.flag("return_inverse")) {
    const Tensor seen = scan(Reducer::sum, cast(is_first, DType::i64));
    const Tensor inverse =
        builder.scatter(zeros(builder, {count}, DType::i64), {count}, {.is_unique = true},
                        [&](const Index& i) { return Write{{trusted(order.at(i), count)}, seen.at(i) - 1}; });
    results[1] = is_whole ? reshape(inverse, self.shape()) : inverse;
  }
  if (call.flag("return_counts")) {
    results[2] = builder.map(starts.shape(), [&](const Index& i) {
      return when(i[0] + 1 < starts.size(0), starts.at({i[0] + 1}), cast(count, DType::i64)) - starts.at(i);
    });
  }
  return results;
}

// Refuses negative elements, and returns the others as int64.
Tensor nonnegative(Tensor x, const Message& why) {
  expect_indices(x);
  const Tensor wide = cast(x, DType::i64);
  const auto element = [&](const Index& i) { return wide.at(i); };
  x.builder().check(x.shape(), [&](const Index& i) { return element(i) >= 0; }, element, why);
  return wide;
}

// Each position k, repeats[k] times.
Tensor repeated_positions(const Call& call, Tensor given) {
  Builder& builder = call.builder();
  expect_rank(given, 1, 1, "repeats");
  const Tensor repeats = nonnegative(given, {"cannot repeat {} times"});
  const Tensor sum = reduce(Reducer::sum, repeats, {0}, KeepDim::no);
  const Expr total =
      call.has("output_size") ? call.size("output_size") : builder.item(sum, "repeats", {.low = 0});
  if (call.has("output_size")) {
    const auto actual = [&](const Index&) { return sum.at({}); };
    builder.check({}, [&](const Index& i) { return actual(i) == cast(total, DType::i64); }, actual,
                  {"the repeats add up to {}, but output_size is {}", {total}});
  }
  // A position's value is the number of runs that have ended by then.
  const Tensor ends = scan(Reducer::sum, repeats);
  const Tensor endings =
      builder.scatter(zeros(builder, {total}, DType::i64), ends.shape(), {Reducer::sum}, [&](const Index& i) {
        const Expr end = ends.at(i);
        return Write{
            {trusted(end, total)}, integer(1, DType::i64), end >= 0 && end < cast(total, DType::i64)};
      });
  return scan(Reducer::sum, endings);
}

Tensor repeat_interleave(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.has("dim") ? with_rank(call.tensor("self"), 1) : flattened(call.tensor("self"));
  const int axis = call.has("dim") ? call.axis("dim", x.rank()) : 0;
  if (const auto* repeats = call["repeats"].as<Tensor>()) {
    return take_at(x, axis, repeated_positions(call, broadcast_to(*repeats, {x.size(axis)})));
  }
  const Expr times = call.size("repeats");
  builder.require(times >= 0, {"cannot repeat {} times", {times}});
  const Expr length = x.size(axis) * times;
  if (call.has("output_size"))
    builder.require_equal(call.size("output_size"), length, "output_size and the repeated size");
  return view(x, with(x.shape(), axis, length),
              [&](const Index& i) { return with(i, axis, i[axis] / times); });
}

Tensor bincount(const Call& call) {
  Builder& builder = call.builder();
  expect_rank(call.tensor("self"), 1, 1, "self");
  const Tensor x = nonnegative(call.tensor("self"), {"cannot count the negative value {}"});
  const Expr fewest = call.size("minlength");
  builder.require(fewest >= 0, {"minlength must not be negative, but is {}", {fewest}});
  const Tensor needed = elementwise(reduce(Reducer::max, x, {0}, KeepDim::no), [&](Expr largest) {
    return max(largest, cast(fewest - 1, DType::i64)) + 1;
  });
  const Expr bins = builder.item(needed, "bins", {.low = 0});
  Tensor weights = full(builder, x.shape(), integer(1, DType::i64));
  if (const auto given = call.optional_tensor("weights")) {
    require_same_shape(builder, given->shape(), x.shape(), "the numbers of weights and of values");
    weights = given->dtype() == DType::f32 ? *given : cast(*given, DType::f64);
  }
  return builder.scatter(
      zeros(builder, {bins}, weights.dtype()), x.shape(), {Reducer::sum},
      [&](const Index& i) { return Write{{trusted(x.at(i), bins)}, weights.at(i), bins > 0}; });
}

void add_unique(Registry& registry) {
  registry.add(
      {"_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool return_counts=False) -> "
       "(Tensor, Tensor, Tensor)",
       "unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, "
       "bool return_counts=False) -> (Tensor, Tensor, Tensor)"},
      [](const Call& call) { return distinct(call, true); });
  registry.add("_unique(Tensor self, bool sorted=True, bool return_inverse=False) -> (Tensor, Tensor)",
               [](const Call& call) {
                 Values results = distinct(call, true);
                 results.pop_back();
                 return results;
               });
  registry.add({"unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, "
                "int? dim=None) -> (Tensor, Tensor, Tensor)",
                "unique_dim_consecutive(Tensor self, int dim, bool return_inverse=False, "
                "bool return_counts=False) -> (Tensor, Tensor, Tensor)"},
               [](const Call& call) { return distinct(call, false); });
}

}  // namespace

void add_data_dependent(Registry& registry) {
  registry.add({"nonzero(Tensor self) -> Tensor", "argwhere(Tensor self) -> Tensor"},
               [](const Call& call) { return nonzero(call.tensor("self")); });
  registry.add("nonzero_numpy(Tensor self) -> Tensor[]",
               [](const Call& call) { return nonzero_by_axis(call.tensor("self")); });
  registry.add("where(Tensor condition) -> Tensor[]",
               [](const Call& call) { return nonzero_by_axis(call.tensor("condition")); });
  registry.add("nonzero_static(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor", nonzero_static);
  add_unique(registry);
  registry.add("repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor",
               [](const Call& call) {
                 const Tensor repeats = call.tensor("repeats");
                 return cast(repeated_positions(call, repeats), repeats.dtype());
               });
  registry.add({"repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, "
                "SymInt? output_size=None) -> Tensor",
                "repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, "
                "SymInt? output_size=None) -> Tensor"},
               repeat_interleave);
  registry.add("bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor", bincount);
}

}  // namespace ingot::aten
