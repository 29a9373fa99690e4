// Models with grouped queries often repeat their keys and values for each query head. Attention shares them
// itself.
#include "compiler/graph/compose.h"
#include "compiler/ops/composites/attention.h"
#include "compiler/passes/passes.h"

namespace ingot {
namespace {

// The element of whatever `x` is a view of.
Expr element_behind(Tensor x, const Index& index) {
  const Tensor base = base_of(x);
  return base.at(index_in(base, x, index).value_or(Index()));
}

// Whether each `repeats` consecutive heads of `x` are the same memory.
bool repeats_heads(Tensor x, int64_t repeats) {
  const Expr copy = axis(x.rank() + 1, repeats);
  const Expr head = axis(x.rank(), x.size(1) / repeats) * repeats + copy;
  return !contains(element_behind(x, with(axes_of(x.shape()), 1, head)), copy);
}

}  // namespace

void share_repeated_heads(Graph& graph) {
  replace_nodes(graph, [](Tensor result) -> std::optional<Tensor> {
    if (operation_of<Attention>(result.node()) == nullptr) return std::nullopt;
    auto problem = AttentionProblem::of(Application(result));
    const Tensor key = problem.key, value = problem.value;
    constexpr int64_t most_heads = 1024;
    const int64_t heads = key.size(1).as_int().value_or(1);
    for (int64_t repeats = std::min(heads, most_heads); repeats > 1; --repeats) {
      if (heads % repeats != 0 || !repeats_heads(key, repeats) || !repeats_heads(value, repeats)) continue;
      problem.key = slice(key, 1, 0, heads / repeats, repeats);
      problem.value = slice(value, 1, 0, heads / repeats, repeats);
      return result.builder().composite(problem.composite(), result.shape(), result.dtype())[0];
    }
    return std::nullopt;
  });
}

}  // namespace ingot
