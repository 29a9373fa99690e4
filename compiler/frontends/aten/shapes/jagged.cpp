// Rows of uneven length, to and from a padded batch.
#include "compiler/frontends/aten/families.h"
#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/reductions/reductions.h"

namespace ingot::aten {
namespace {

// Where each row starts among `total` values, and then where the last one ends.
Tensor offsets_of(const Call& call) {
  const Tensors levels = call.tensors("offsets");
  expect(levels.size() == 1, "only one jagged axis is supported");
  expect_rank(levels[0], 1, 1, "the offsets");
  expect_indices(levels[0]);
  call.builder().require(levels[0].size(0) > 0, {"the offsets must not be empty"});
  return cast(levels[0], DType::i64);
}

void check_rows(Tensor offsets, Expr total, Expr longest) {
  const auto holds = [&](const Index& i) {
    const Expr start = offsets.at(i), end = offsets.at({i[0] + 1});
    return start >= 0 && start <= end && end <= cast(total, DType::i64) &&
           end - start <= cast(longest, DType::i64);
  };
  offsets.builder().check({offsets.size(0) - 1}, holds, {},
                          {"the offsets must rise, and stay within the values"});
}

Tensor padded(const Call& call) {
  const Tensor values = call.tensor("values"), offsets = offsets_of(call);
  const Exprs lengths = call.sizes("max_lengths");
  expect(lengths.size() == 1 && values.rank() > 0, "there must be one length, and values of rank 1 or more");
  check_rows(offsets, values.size(0), values.size(0));
  const Shape shape = joined({offsets.size(0) - 1, lengths[0]}, without(values.shape(), 0));
  return call.builder().map(shape, [&](const Index& i) {
    const Expr place = offsets.at({i[0]}) + cast(i[1], DType::i64);
    return when(place < offsets.at({i[0] + 1}) && values.size(0) > 0,
                values.at(with(without(i, 0), 0, trusted(place, values.size(0)))),
                cast(call.scalar("padding_value"), values.dtype()));
  });
}

Tensor jagged(const Call& call) {
  Builder& builder = call.builder();
  const Tensor dense = call.tensor("dense"), offsets = offsets_of(call);
  expect_rank(dense, 2, any_rank, "the batch");
  builder.require_equal(offsets.size(0) - 1, dense.size(0), "the numbers of rows");
  const Expr total = call.has("total_L") ? call.size("total_L")
                                         : builder.item(pick(offsets, 0, dense.size(0)), "total", {.low = 0});
  check_rows(offsets, total, dense.size(1));
  const Tensor blank = zeros(builder, with(without(dense.shape(), 0), 0, total), dense.dtype());
  return builder.scatter(blank, dense.shape(), {}, [&](const Index& i) {
    const Expr place = offsets.at({i[0]}) + cast(i[1], DType::i64);
    return Write{with(without(i, 0), 0, trusted(place, total)), dense.at(i),
                 place < offsets.at({i[0] + 1}) && total > 0};
  });
}

// The steps that exist, in time order, and how many sequences have each.
Tensors packed(const Call& call) {
  Builder& builder = call.builder();
  expect_rank(call.tensor("input"), 2, any_rank, "the batch");
  const Tensor x = call.flag("batch_first") ? transpose(call.tensor("input"), 0, 1) : call.tensor("input");
  const Tensor lengths = cast(call.tensor("lengths"), DType::i64);
  const Expr steps = x.size(0), rows = x.size(1);
  require_shape(lengths, {rows}, "the lengths");
  builder.require(rows > 0, {"an empty batch cannot be packed"});
  const auto is_valid = [&](const Index& i) {
    return lengths.at(i) > 0 && lengths.at(i) <= min(lengths.at({max(i[0] - 1, 0)}), cast(steps, DType::i64));
  };
  builder.check({rows}, is_valid, {},
                {"the lengths must be sorted from the longest, and from 1 to the batch's"});
  const Tensor exists =
      builder.map({steps, rows}, [&](const Index& i) { return cast(i[0], DType::i64) < lengths.at({i[1]}); });
  const Tensor flat = reshape(x, with(without(x.shape(), 0), 0, steps * rows));
  const Expr longest = builder.item(pick(lengths, 0, 0), "longest", {.low = 0});
  return {take_at(flat, 0, true_positions(exists)),
          slice(sum(cast(exists, DType::i64), {{1}}), 0, 0, min(longest, steps))};
}

}  // namespace

void add_jagged_operators(Registry& registry) {
  registry.add(
      "_jagged_to_padded_dense_forward(Tensor values, Tensor[] offsets, SymInt[] max_lengths, float "
      "padding_value=0.) -> Tensor",
      padded);
  registry.add(
      "_padded_dense_to_jagged_forward(Tensor dense, Tensor[] offsets, SymInt? total_L=None) -> Tensor",
      jagged);
  registry.add("_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first) -> (Tensor, Tensor)",
               packed);
}

}  // namespace ingot::aten
