#include "compiler/graph/expander.h"

namespace ingot {

Expr Expander::expand(Expr expr) {
  constexpr size_t most_maps = 192;
  return rewrite(expr, [&](Expr part) {
    if (!part.has_load()) return part;
    if (part.op() != Op::load || part.source() < 0) return Expr();
    const Node& node = graph_[part.source()];
    if (!node.is<prim::Map>()) return Expr();
    if (elements_.size() >= most_maps && !elements_.contains(part)) return part;
    expanded_.insert(part.source());
    Expr& element = elements_[part];
    if (element.is_null()) {
      const Expr value = substitute(node.as<prim::Map>()->value, axes_of(node.shape), part.subscripts());
      element = expand(mask_loads(value, part.mask()));
    }
    return element;
  });
}

}  // namespace ingot
