// Reading and writing at positions that tensors give.
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/indexing/counting.h"
#include "compiler/ops/indexing/gather_scatter.h"
#include "compiler/ops/shapes/slicing.h"

namespace ingot::onnx {
namespace {

Tensor indices_of(const Call& call, size_t position, int lowest_rank = 0) {
  const Tensor indices = call.tensor(position, lowest_rank);
  expect_indices(indices);
  return indices;
}

// Known indices are checked on the host, so that arithmetic on shapes leaves no kernel behind.
Tensor gather(const Call& call) {
  const Tensor x = call.tensor(0), indices = indices_of(call, 1);
  const int axis = call.axis(x.rank(), 0);
  if (!call.known(indices)) {
    check_indices(indices, x.size(axis), Negative::wraps);
  } else if (indices.rank() == 0) {
    return checked_pick(x, axis, call.size(1));
  } else if (indices.rank() == 1 && indices.size(0).is(1)) {
    return unsqueeze(checked_pick(x, axis, call.size(1)), axis);
  } else {
    for (const Expr index : call.sizes(1)) checked_pick(x, axis, index);
  }
  return take_at(x, axis, indices, Negative::wraps);
}

// Each row of `indices` gives the subscripts that follow the first `batch_rank`.
Places row_places(Tensor x, Tensor indices, int batch_rank) {
  Builder& builder = x.builder();
  const int64_t length = builder.require_static(indices.size(-1), "the number of subscripts");
  const int row_rank = indices.rank() - 1;
  expect(batch_rank >= 0 && batch_rank <= row_rank && batch_rank + length <= x.rank(),
         "the indices have more subscripts than the tensor has axes");
  for (int axis = 0; axis < batch_rank; ++axis)
    builder.require_equal(x.size(axis), indices.size(axis), "the batch sizes");
  for (int at = 0; at < length; ++at)
    check_indices(pick(indices, row_rank, at), x.size(batch_rank + at), Negative::wraps);
  const int rest = x.rank() - batch_rank - static_cast<int>(length);
  return {joined(first_of(indices.shape(), row_rank), last_of(x.shape(), rest)), [=](const Index& i) {
            Index place = first_of(i, batch_rank);
            for (int at = 0; at < length; ++at) {
              place.push_back(subscript(indices.at(joined(first_of(i, row_rank), {at})),
                                        x.size(batch_rank + at), Negative::wraps));
            }
            return joined(place, last_of(i, rest));
          }};
}

Places places_along_axis(const Call& call) {
  const Tensor x = call.tensor(0);
  return element_places(x, call.axis(x.rank(), 0), call.tensor(1), Negative::wraps);
}

Tensor scattered(const Call& call, const Places& places) {
  const Tensor x = call.tensor(0), updates = call.tensor(2);
  require_same_type(x, updates);
  require_shape(updates, places.domain, "the updates");
  const std::map<std::string_view, std::optional<Reducer>> reducers{{"none", {}},
                                                                    {"add", Reducer::sum},
                                                                    {"mul", Reducer::product},
                                                                    {"min", Reducer::min},
                                                                    {"max", Reducer::max}};
  const std::string_view reduction = call.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (reduction != "mean") return write_at(x, places, elements_of(updates), reducers.at(reduction));
  // A mean of narrow numbers must not overflow on the way.
  const Tensor wide = cast(x, is_float(x.dtype()) ? DType::f64 : DType::i64);
  return cast(fold_at(wide, places, elements_of(updates), {.reducer = Reducer::sum, .averages = true}),
              x.dtype());
}

Tensor compress(const Call& call) {
  const bool has_axis = call.find("axis") != nullptr;
  const Tensor x = has_axis ? call.tensor(0) : flattened(call.tensor(0));
  const int axis = call.axis(x.rank(), 0);
  const Tensor positions = true_positions(cast(call.tensor(1, 1, 1), DType::boolean));
  check_indices(positions, x.size(axis), Negative::refused);
  return take_at(x, axis, positions);
}

Tensor reverse_sequences(const Call& call) {
  const Tensor x = call.tensor(0, 2), lengths = indices_of(call, 1);
  const int time = call.axis(2, 0, "time_axis"), batch = call.axis(2, 1, "batch_axis");
  expect(time != batch, "time and batch must be different axes");
  require_shape(lengths, {x.size(batch)}, "the lengths");
  check_indices(lengths, x.size(time) + 1, Negative::refused);
  return call.builder().map(x.shape(), [&](const Index& i) {
    const Expr length = trusted(lengths.at({i[batch]}), x.size(time) + 1);
    return x.at(with(i, time, select(i[time] < length, length - 1 - i[time], i[time])));
  });
}

Tensor write_to_cache(const Call& call) {
  Builder& builder = call.builder();
  const Tensor cache = call.tensor(0, 2), update = call.tensor(1, cache.rank(), cache.rank());
  const int axis = call.axis(cache.rank(), -2);
  expect(axis > 0, "the axis cannot be that of the batch");
  const Expr capacity = cache.size(axis), count = update.size(axis);
  require_same_type(cache, update);
  require_shape(update, with(cache.shape(), axis, count), "the update");
  builder.require(count <= capacity, {"{} positions do not fit a cache of {}", {count, capacity}});
  const Tensor starts =
      call.has(2) ? cast(indices_of(call, 2), DType::i64) : zeros(builder, {cache.size(0)}, DType::i64);
  require_shape(starts, {cache.size(0)}, "the write indices");
  const bool wraps = call.choice("mode", {"linear", "circular"}) == "circular";
  if (!wraps) check_indices(starts, capacity - count + 1, Negative::refused);
  return builder.scatter(cache, update.shape(), {.is_unique = true}, [&](const Index& i) {
    const Expr place = starts.at({i[0]}) + cast(i[axis], DType::i64);
    return Write{with(i, axis, trusted(wraps ? place % cast(max(capacity, 1), DType::i64) : place, capacity)),
                 update.at(i)};
  });
}

}  // namespace

void add_indexing(Registry& registry) {
  registry.add("Gather", gather);
  registry.add("GatherElements",
               [](const Call& call) { return read_at(call.tensor(0), places_along_axis(call)); });
  registry.add("GatherND", [](const Call& call) {
    const auto batch_rank = static_cast<int>(call.integer("batch_dims", 0));
    return read_at(call.tensor(0), row_places(call.tensor(0), indices_of(call, 1, 1), batch_rank));
  });
  for (const char* name : {"Scatter", "ScatterElements"})
    registry.add(name, [](const Call& call) { return scattered(call, places_along_axis(call)); });
  registry.add("ScatterND", [](const Call& call) {
    return scattered(call, row_places(call.tensor(0), indices_of(call, 1, 1), 0));
  });
  registry.add("NonZero", [](const Call& call) { return transpose(nonzero(call.tensor(0)), 0, 1); });
  registry.add("Compress", compress);
  registry.add("ReverseSequence", reverse_sequences);
  registry.add("TensorScatter", write_to_cache);
}

}  // namespace ingot::onnx
