// Operators that see a tensor's memory. The importer adds arguments that tell how eager lays it out:
//   storage          the tensor that owns the memory, of which `self` is a view;
//   storage_order    its axes, from the largest stride to the smallest;
//   storage_strides  its strides, or none if it has neither gaps nor overlap;
//   storage_start    the address of its first element;
//   recorded_offset, recorded_strides
//                    those of `self` in the file, or None: no subscript shows the offset of an empty tensor,
//                    or the stride of an axis with one element.
#include "compiler/frontends/aten/families.h"
#include "compiler/support/error.h"

namespace ingot::aten {
namespace {

Expr dot(const Index& index, const Exprs& strides) {
  Expr total = 0;
  for (size_t i = 0; i < index.size(); ++i) total = total + index[i] * strides[i];
  return total;
}

class Memory {
 public:
  explicit Memory(const Call& call)
      : self_(call.tensor("self")),
        owner_(call.tensor("storage")),
        order_(call.axes("storage_order", owner_.rank())),
        strides_(call.sizes("storage_strides")),
        start_(call.size("storage_start")) {}

  Index place_of(const Index& index) const {
    if (auto place = index_in(owner_, self_, index)) return *place;
    throw UserError("the strides of a view with another dtype are not supported");
  }

  // Of an element of `self`.
  Expr address_of(const Index& index) const {
    const Index place = place_of(index);
    if (!strides_.empty()) return start_ + dot(place, strides_);
    return start_ + flatten_index(in_order(place), in_order(owner_.shape()));
  }

  Expr first_address(const Call& call) const {
    return traced_unless(self_.numel() > 0, address_of(Index(self_.rank(), 0)),
                         call.has("recorded_offset") ? call.size("recorded_offset") : Expr());
  }

  Expr stride(const Call& call, int axis) const {
    const Index origin(self_.rank(), 0);
    const Exprs recorded = call.has("recorded_strides") ? call.sizes("recorded_strides") : Exprs();
    return traced_unless(self_.numel() > 0 && self_.size(axis) > 1,
                         address_of(with(origin, axis, 1)) - address_of(origin),
                         axis < std::ssize(recorded) ? recorded[axis] : Expr());
  }

  Tensor strided(const Call& call) const {
    const Shape shape = call.sizes("size");
    const Exprs strides = call.sizes("stride");
    if (shape.size() != strides.size()) throw UserError("the sizes and strides differ in number");
    for (const Expr stride : strides)
      call.builder().require(stride >= 0, {"a stride is {} but must not be negative", {stride}});
    const Expr first =
        (call.has("storage_offset") ? call.size("storage_offset") : first_address(call)) - start_;
    return strides_.empty() ? view_of_dense(shape, strides, first) : view_with_gaps(shape, strides, first);
  }

  Tensor scattered(const Call& call) const {
    const Tensor part = strided(call);
    const Tensor written =
        write_through(owner_, part, broadcast_to(cast(call.tensor("src"), part.dtype()), part.shape()));
    return view(written, self_.shape(), [&](const Index& index) { return place_of(index); });
  }

 private:
  Expr traced_unless(Expr is_shown, Expr derived, Expr recorded) const {
    Builder& builder = owner_.builder();
    if (!recorded.is_null())
      return same(derived, recorded) ? derived : builder.simplify(select(is_shown, derived, recorded));
    builder.require(is_shown, {"the file does not tell where a view with so few elements lies in memory"});
    return derived;
  }

  Exprs in_order(const Exprs& list) const {
    Exprs ordered;
    for (const int axis : order_) ordered.push_back(list[axis]);
    return ordered;
  }

  Tensor view_of_dense(const Shape& shape, const Exprs& strides, Expr first) const {
    Index corner;
    for (const Expr size : shape) corner.push_back(size - 1);
    const Expr last = first + dot(corner, strides);
    owner_.builder().require(
        product(shape) == 0 || (first >= 0 && last < owner_.numel()),
        {"as_strided reaches elements {} to {} of a tensor of {}", {first, last, owner_.numel()}});
    const Tensor flat = reshape(permute(owner_, order_), {owner_.numel()});
    return view(flat, shape, [&](const Index& index) { return Index{first + dot(index, strides)}; });
  }

  // Memory between the elements of a sliced input is not ours to read.
  Tensor view_with_gaps(const Shape& shape, const Exprs& strides, Expr first) const {
    const auto nearest = [&](const Index& index) {
      Index place(owner_.rank(), 0);
      for (const int axis : order_) {
        const Expr rest = first + dot(index, strides) - dot(place, strides_);
        if (!strides_[axis].is(0))
          place[axis] = clamp(rest / max(strides_[axis], 1), 0, max(owner_.size(axis) - 1, 0));
      }
      return place;
    };
    Builder& builder = owner_.builder();
    builder.require(product(shape) == 0 || owner_.numel() > 0, {"as_strided reads from an empty tensor"});
    builder.check(
        shape,
        [&](const Index& index) { return dot(nearest(index), strides_) == first + dot(index, strides); }, {},
        {"as_strided reaches memory outside its input's elements"});
    return view(owner_, shape, nearest);
  }

  Tensor self_;
  Tensor owner_;
  Axes order_;
  Exprs strides_;
  Expr start_;
};

Value stride_of(const Call& call) {
  const int rank = call.tensor("self").rank();
  if (rank == 0) throw UserError("a tensor of rank 0 has no strides");
  return Memory(call).stride(call, call.axis("dim", rank));
}

std::string schema(std::string_view name, std::string_view parameters, std::string_view result) {
  return fmt::format(
      "{}({}, Tensor storage, int[] storage_order, SymInt[] storage_strides, SymInt storage_start, "
      "SymInt? recorded_offset=None, SymInt[]? recorded_strides=None) -> {}",
      name, parameters, result);
}

}  // namespace

void add_strided_operators(Registry& registry) {
  const std::string layout = "SymInt[] size, SymInt[] stride, SymInt? storage_offset=None";
  registry.add(schema("as_strided", "Tensor(a) self, " + layout, "Tensor(a)"),
               [](const Call& call) { return Memory(call).strided(call); });
  registry.add(schema("as_strided_scatter", "Tensor self, Tensor src, " + layout, "Tensor"),
               [](const Call& call) { return Memory(call).scattered(call); });
  registry.add(schema("sym_stride.int", "Tensor self, int dim", "SymInt"), stride_of);
  registry.add(schema("sym_storage_offset", "Tensor self", "SymInt"),
               [](const Call& call) { return Memory(call).first_address(call); });
}

}  // namespace ingot::aten
