// Grouped products of 16-bit floats, in one launch that finds its own tiles and gathers its own rows.
#include "compiler/ops/composites/grouped_matmul.h"
#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/kernels/gemm/times.h"

namespace ingot::codegen::cuda {
namespace {

constexpr StreamTiling few_rows{.rows = 16, .columns = 64, .depth = 128, .stages = 4, .slices = 2};
constexpr StreamTiling many_rows{.rows = 64, .columns = 128, .depth = 64, .stages = 3, .slices = 2};

const prim::Map* inlinable_map(const Graph& graph, Expr read) {
  const auto* map =
      read.op() == Op::load && read.mask().is_true() ? graph[read.source()].as<prim::Map>() : nullptr;
  return map != nullptr && !map->is_stored ? map : nullptr;
}

Expr inlined(const Graph& graph, Expr read) {
  return substitute(inlinable_map(graph, read)->value, axes_of(graph[read.source()].shape),
                    read.subscripts());
}

// With views and constant tensors looked through.
Expr resolved(const Graph& graph, Expr value) {
  return rewrite_upward(value, [&](Expr part) {
    const prim::Map* map = inlinable_map(graph, part);
    const bool is_plain = map != nullptr && (is_view(graph[part.source()]) || map->value.is_constant());
    return is_plain ? resolved(graph, inlined(graph, part)) : part;
  });
}

struct Gather {
  Tensor table;
  Tensor sources;  // As in cuda::GemmOperands.
};

// Whether `rows` are whole rows of another tensor, picked by data, of which some may be set to zero.
std::optional<Gather> as_gather(Tensor rows) {
  Builder& builder = rows.builder();
  const Index axes = axes_of(rows.shape());
  Expr element = rows.at(axes), is_present = boolean(true);
  while (element.op() != Op::load || std::ranges::none_of(element.subscripts(), &Expr::has_load)) {
    if (inlinable_map(builder.graph(), element) != nullptr) {
      element = inlined(builder.graph(), element);
      continue;
    }
    if (element.op() != Op::select || resolved(builder.graph(), element.operand(1)).as_float() != 0.0)
      return std::nullopt;
    is_present = is_present && !resolved(builder.graph(), element.operand(0));
    element = element.operand(2);
  }
  const Tensor table = builder.tensor(element.source());
  const Shape outer = without(table.shape(), table.rank() - 1);
  const Expr source = flatten_index({element.subscripts().begin(), element.subscripts().end() - 1}, outer);
  if (!element.mask().is_true() || !same(element.subscripts().back(), axes[1]) ||
      !same(table.size(-1), rows.size(1)) || contains(source, axes[1]) || contains(is_present, axes[1]))
    return std::nullopt;
  constexpr int64_t largest_table = int64_t{1} << 34;
  builder.require(table.numel() < largest_table,
                  {"a grouped product cannot pick from {} elements", {table.numel()}});
  const auto place = [&](const Index&) {
    return select(is_present, cast(source, DType::i32), integer(-1, DType::i32));
  };
  return Gather{reshape(table, {product(outer), table.size(-1)}), builder.map({rows.size(0)}, place)};
}

// The operands are the left, the weights as [groups, columns, depth], the ends and perhaps the sources.
class GroupedGemm final : public LibraryKernel {
 public:
  GroupedGemm() : LibraryKernel("grouped GEMM", GroupedMatmul::kind) {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    const Tensor left = product.operand(GroupedMatmul::left), right = product.operand(GroupedMatmul::right);
    if (!is_half(left.dtype())) return Declined{"it is not of 16-bit floats"};
    if (std::ranges::any_of(right.shape(), [](Expr size) { return !size.is_constant() || size.is(0); }))
      return Declined{"its matrices' sizes are dynamic or zero"};
    product.builder().require(left.size(0) <= INT32_MAX,
                              {"a grouped product cannot have {} rows", {left.size(0)}});
    const Tensor rows = padded_to_vectors(left, 1);
    const std::optional<Gather> gather = as_gather(rows);
    Tensors operands{gather ? gather->table : rows, transpose(padded_to_vectors(right, 1), 1, 2),
                     cast(product.operand(GroupedMatmul::ends), DType::i32)};
    if (selection.is_static(right)) operands[1] = stored_in_order(operands[1], {0, 1, 2});
    if (gather) operands.push_back(gather->sources);
    return call(product.builder(), {product.composite().operation, ids_of(operands)},
                product.result().shape(), left.dtype());
  }

  Contract contract(const Node& /*node*/) const override {
    const Demand matrices{.is_dense = true, .only_if = starts_aligned};
    return {.operands = {matrices, matrices}, .takes_epilogue = true, .pairs_columns = true};
  }

  void emit(RoutineSource& source) const override {
    constexpr size_t sources = GroupedMatmul::ends + 1;
    const step::LibraryCall& call = source.library_call();
    const Shape& weights = source.operand(GroupedMatmul::right).sizes;
    GemmProblem problem(source, call.result().sizes[0], weights[1], weights[2]);
    problem.groups = weights[0];
    problem.ends = call.operands[GroupedMatmul::ends];
    if (call.operands.size() > sources) problem.sources = call.operands[sources];

    Alternatives ways(source);
    // Then most groups fit in one tile, and so read their weights once.
    ways.add(2 * problem.rows <= problem.groups * few_rows.rows, [&] { print_streaming(problem, few_rows); });
    ways.add_for_warp_groups(boolean(suits_persistent(problem)),
                             [&] { print_persistent(problem, GemmTimes(problem).best_tiling()); });
    ways.otherwise([&] { print_streaming(problem, many_rows); });
  }
};

}  // namespace

const Implementation& grouped_gemm() { return instance_of<GroupedGemm>(); }

}  // namespace ingot::codegen::cuda
