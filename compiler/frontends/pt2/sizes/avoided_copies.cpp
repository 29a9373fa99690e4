#include "compiler/frontends/pt2/sizes/avoided_copies.h"

#include "compiler/frontends/pt2/aliasing.h"
#include "compiler/graph/compose.h"

namespace ingot::pt2 {
namespace {

// A stride that no size decides is the example's.
Exprs strides_of(const TensorMeta& meta, const Symbols& symbols) {
  const StridedLayout example = example_layout(meta);
  Exprs strides;
  for (size_t axis = 0; axis < example.strides.size(); ++axis) {
    const Expr stride = axis < meta.strides.size() ? symbols.evaluate(meta.strides[axis]) : Expr();
    strides.push_back(stride.is_null() ? Expr(example.strides[axis]) : cast(stride, DType::index));
  }
  return strides;
}

Expr has_strides(const Shape& shape, const Exprs& strides, const Exprs& wanted) {
  Expr all = boolean(true);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    all = all && (shape[axis] == 1 || strides[axis] == wanted[axis]);
  return all;
}

// Wherever memory jumps between two neighbouring axes, not counting those of size 1, an axis of `target`
// ends.
Expr can_view(const Shape& shape, const Exprs& strides, const Shape& target) {
  const Exprs rests = dense_strides(shape), target_rests = dense_strides(target);
  Expr all = boolean(true);
  for (size_t outer = 0; outer < shape.size(); ++outer) {
    Expr is_harmless = shape[outer] == 1;
    for (const Expr rest : target_rests) is_harmless = is_harmless || rest == rests[outer];
    for (size_t inner = outer + 1; inner < shape.size(); ++inner) {
      all = all && (is_harmless || shape[inner] == 1 || strides[outer] == strides[inner] * shape[inner]);
      is_harmless = is_harmless || shape[inner] != 1;
    }
  }
  return all;
}

}  // namespace

Expr is_copy_avoided(std::string_view name, Tensor operand, const TensorMeta& operand_meta, Tensor result,
                     const TensorMeta& result_meta, const Symbols& symbols) {
  const Shape& shape = operand.shape();
  const Exprs strides = strides_of(operand_meta, symbols);
  const bool is_ravel = name.starts_with("ravel.");
  const bool reshapes = name.starts_with("reshape") || name.starts_with("flatten.");
  const Exprs wanted = is_ravel || reshapes ? dense_strides(shape) : strides_of(result_meta, symbols);
  if (strides.size() != shape.size() || wanted.size() != shape.size()) return boolean(false);
  const Expr is_view =
      reshapes ? can_view(shape, strides, result.shape()) : has_strides(shape, strides, wanted);
  // Then the copy has another cause than these strides.
  if (const Expr example = at_example(is_view); !example.is_null() && example.is_true())
    return boolean(false);
  return is_view && operand.numel() != 0;
}

}  // namespace ingot::pt2
