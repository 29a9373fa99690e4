// Table look-ups: embeddings, bags of them and one-hot rows.
#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

void check_rows(Tensor table, Tensor indices) {
  expect_rank(table, 1, any_rank, "weight");
  expect_indices(indices);
  check_indices(indices, table.size(0), Negative::refused);
}

Tensor one_hot(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.tensor("self");
  expect_indices(x);
  Expr classes = call.size("num_classes");
  if (classes.is(-1)) {
    builder.require(x.numel() > 0, {"the number of classes cannot be inferred from an empty tensor"});
    classes =
        builder.item(reduce(Reducer::max, flattened(x), {0}, KeepDim::no), "largest_class", {.low = 0}) + 1;
  }
  check_indices(x, classes, Negative::refused);
  return builder.map(joined(x.shape(), {classes}), [&](const Index& i) {
    return cast(x.at(first_of(i, x.rank())) == cast(i.back(), x.dtype()), DType::i64);
  });
}

// Scales down the named rows whose norm is above the limit.
Tensor renormalize_rows(const Call& call) {
  Builder& builder = call.builder();
  const Tensor table = call.tensor("self");
  const Tensor rows = flattened(call.tensor("indices"));
  expect_rank(table, 2, 2, "self");
  expect(is_float(table.dtype()), "the table must hold floats");
  expect_indices(rows);
  check_indices(rows, table.size(0), Negative::wraps);
  const Tensor old = cast(take_at(table, 0, rows, Negative::wraps), DType::f64);
  const double limit = call.real("max_norm");
  const Tensor norms = vector_norm(old, call.real("norm_type"), {{1}});
  return builder.scatter(table, old.shape(), {}, [&](const Index& i) {
    const Expr norm = norms.at({i[0]});
    return Write{.index = {subscript(rows.at({i[0]}), table.size(0), Negative::wraps), i[1]},
                 .value = cast(old.at(i) * (limit / (norm + 1e-7)), table.dtype()),
                 .mask = norm > limit};
  });
}

Tensor embedding_gradient(const Call& call) {
  Builder& builder = call.builder();
  const Tensor rows = flattened(call.tensor("indices"));
  const Tensor given = with_rank(call.tensor("grad_output"), 1);
  const DType wide = compute_type(given.dtype());
  const Tensor gradient = reshape(cast(given, wide), {rows.size(0), given.size(-1)});
  const Tensor table = zeros(builder, {call.size("num_weights"), given.size(-1)}, wide);
  check_rows(table, rows);
  const auto add_rows = [&](Tensor values) {
    return builder.scatter(table, values.shape(), {Reducer::sum}, [&](const Index& i) {
      const Expr row = trusted(rows.at({i[0]}), table.size(0));
      return Write{{row, i[1]}, values.at(i), row != call.size("padding_idx")};
    });
  };
  const Tensor sums = add_rows(gradient);
  if (!call.flag("scale_grad_by_freq")) return cast(sums, given.dtype());
  const Tensor uses = add_rows(full(builder, gradient.shape(), integer(1, wide)));
  return elementwise(sums, uses,
                     [&](Expr sum, Expr count) { return cast(sum / max(count, 1), given.dtype()); });
}

// Consecutive runs of the `total` indices of a bag operator.
class Bags {
 public:
  Bags(const Call& call, Expr total) : bounds_(cast(call.tensor("offsets"), DType::i64)), total_(total) {
    Builder& builder = call.builder();
    const Expr end = cast(total, DType::i64);
    expect_rank(bounds_, 1, 1, "offsets");
    if (!call.flag("include_last_offset")) bounds_ = pad(bounds_, {0}, {1}, end);
    builder.require(bounds_.size(0) > 0, {"there must be at least one offset"});
    const auto is_valid = [&](const Index& bag) {
      const Expr next = bounds_.at({bag[0] + 1});
      return (bag[0] > 0 || bounds_.at(bag) == 0) && bounds_.at(bag) <= next && next <= end;
    };
    builder.check({count()}, is_valid, [&](const Index& bag) { return bounds_.at(bag); },
                  {"the bag at offset {} is not one of a series that rises from 0 to at most {}", {total}});
  }

  // Folds each bag into a row of `width`. `term` takes an index's position and the column.
  Tensor fold(Reducer reducer, Expr width, const std::function<Expr(Expr, Expr)>& term) const {
    return bounds_.builder().reduce_ragged(
        reducer, {count(), width},
        [&](const Index& i) { return Shape{max(start(i[0] + 1) - start(i[0]), 0)}; },
        [&](const Index& i, const Index& step) { return term(start(i[0]) + step[0], i[1]); });
  }

 private:
  Expr count() const { return bounds_.size(0) - 1; }
  Expr start(Expr bag) const { return trusted(bounds_.at({bag}), total_ + 1); }

  Tensor bounds_;
  Expr total_;
};

Value embedding_bag(const Call& call, bool is_public) {
  enum Mode : uint8_t { sum, mean, largest };
  const Tensor table = call.tensor("weight");
  const Tensor indices = flattened(call.tensor("indices"));
  const std::optional<Tensor> weights = call.optional_tensor("per_sample_weights");
  const int64_t mode = call.integer("mode");
  expect_rank(table, 2, 2, "weight");
  expect(is_float(table.dtype()), "the table must hold floats");
  check_rows(table, indices);
  const Tensor scales = weights ? reshape(*weights, indices.shape()) : Tensor();
  // Only the public operator counts a negative padding row from the end. The others mean "none" by it.
  Expr padding = call.has("padding_idx") ? call.size("padding_idx") : -1;
  if (call.has("padding_idx") && is_public) {
    padding = from_front(call.builder(), padding, table.size(0));
  }
  const auto counts = [&](Expr at) {
    return padding < 0 || cast(indices.at({at}), DType::i64) != cast(padding, DType::i64);
  };

  const DType wide = compute_type(table.dtype());
  const Reducer reducer = mode == largest ? Reducer::max : Reducer::sum;
  const Bags bags(call, indices.size(0));
  Tensor result = bags.fold(reducer, table.size(1), [&](Expr at, Expr column) {
    const Expr value = cast(table.at({trusted(indices.at({at}), table.size(0)), column}), wide);
    return select(counts(at), weights ? value * cast(scales.at({at}), wide) : value,
                  identity_of(reducer, wide));
  });
  if (mode != sum) {
    const Tensor sizes =
        bags.fold(Reducer::sum, 1, [&](Expr at, Expr) { return cast(counts(at), DType::i64); });
    result = elementwise(result, sizes, [&](Expr value, Expr size) {
      return select(size == 0, integer(0, wide), mode == mean ? value / cast(size, wide) : value);
    });
  }
  // The other results serve only the backward pass.
  return Values{cast(result, table.dtype()), {}, {}, {}};
}

}  // namespace

void add_embeddings(Registry& registry) {
  registry.add(
      "embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool scale_grad_by_freq=False, "
      "bool sparse=False) -> Tensor",
      [](const Call& call) {
        check_rows(call.tensor("weight"), call.tensor("indices"));
        return take_at(call.tensor("weight"), 0, call.tensor("indices"));
      });
  registry.add(
      "embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, SymInt padding_idx, "
      "bool scale_grad_by_freq) -> Tensor",
      embedding_gradient);
  registry.add("one_hot(Tensor self, int num_classes=-1) -> Tensor", one_hot);
  registry.add("embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type) -> Tensor",
               renormalize_rows);
  for (const auto& [name, last] : {std::pair{"embedding_bag", ""},
                                   {"embedding_bag.padding_idx", ", int? padding_idx=None"},
                                   {"_embedding_bag", ", int padding_idx=-1"},
                                   {"_embedding_bag_forward_only", ", int padding_idx=-1"}}) {
    registry.add(
        fmt::format("{}(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, "
                    "int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "
                    "bool include_last_offset=False{}) -> (Tensor, Tensor, Tensor, Tensor)",
                    name, last),
        [is_public = name[0] != '_'](const Call& call) { return embedding_bag(call, is_public); });
  }
}

}  // namespace ingot::aten
