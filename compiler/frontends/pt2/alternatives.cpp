#include "compiler/frontends/pt2/alternatives.h"

#include <algorithm>

#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

bool is_same_tree(const Tree& a, const Tree& b) {
  return a.kind == b.kind && a.position == b.position && a.json == b.json && a.keys == b.keys &&
         std::ranges::equal(a.children, b.children, is_same_tree);
}

}  // namespace

void require_same_interface(const Graph& first, const Graph& alternative) {
  const auto is_same_input = [&](const GraphInput& a, const GraphInput& b) {
    return a.is_scalar == b.is_scalar && a.is_complex == b.is_complex && a.sizes.size() == b.sizes.size() &&
           first[a.node].dtype == alternative[b.node].dtype;
  };
  const auto is_same_output = [&](const GraphOutput& a, const GraphOutput& b) {
    if (a.scalar.is_null() != b.scalar.is_null() || a.is_complex != b.is_complex) return false;
    return a.scalar.is_null() ? first[a.node].dtype == alternative[b.node].dtype
                              : a.scalar.dtype() == b.scalar.dtype();
  };
  if (!std::ranges::equal(first.inputs, alternative.inputs, is_same_input))
    throw UserError("it takes other inputs");
  if (!is_same_tree(first.results, alternative.results) ||
      !std::ranges::equal(first.outputs, alternative.outputs, is_same_output)) {
    throw UserError("its results differ in number, nesting or type from those for the example");
  }
}

}  // namespace ingot::pt2
