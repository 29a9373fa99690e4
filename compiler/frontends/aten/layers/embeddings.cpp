// Table look-ups: embeddings, bags of them and one-hot rows.
#include "compiler/ops/indexing/embeddings.h"

#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

Tensor one_hot_of(const Call& call) {
  const Expr classes = call.size("num_classes");
  return one_hot(call.tensor("self"), classes.is(-1) ? std::nullopt : std::optional(classes));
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

Value embedding_bag_of(const Call& call, bool is_public) {
  const Tensor table = call.tensor("weight");
  expect_rank(table, 2, 2, "weight");
  const int64_t mode = call.integer("mode");
  expect(mode >= 0 && mode <= 2, "unknown mode");
  BagOptions options{.mode = static_cast<BagMode>(mode),
                     .weights = call.optional_tensor("per_sample_weights"),
                     .has_last_offset = call.flag("include_last_offset")};
  if (call.has("padding_idx")) {
    // Only the public operator counts a negative padding row from the end. The others mean "none" by it.
    const Expr row = call.size("padding_idx");
    options.skipped_row = is_public ? from_front(call.builder(), row, table.size(0)) : row;
  }
  // The other results serve only the backward pass.
  return Values{
      embedding_bag(table, flattened(call.tensor("indices")), call.tensor("offsets"), options), {}, {}, {}};
}

}  // namespace

void add_embeddings(Registry& registry) {
  registry.add(
      "embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool scale_grad_by_freq=False, "
      "bool sparse=False) -> Tensor",
      [](const Call& call) { return embedding(call.tensor("weight"), call.tensor("indices")); });
  registry.add(
      "embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, SymInt padding_idx, "
      "bool scale_grad_by_freq) -> Tensor",
      embedding_gradient);
  registry.add("one_hot(Tensor self, int num_classes=-1) -> Tensor", one_hot_of);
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
        [is_public = name[0] != '_'](const Call& call) { return embedding_bag_of(call, is_public); });
  }
}

}  // namespace ingot::aten
