#include "compiler/ops/indexing/advanced_indexing.h"

#include <algorithm>

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

bool is_mask(Tensor x) { return x.dtype() == DType::boolean || x.dtype() == DType::u8; }

void require_mask_fits(Tensor mask, Tensor x, int first_axis) {
  expect(first_axis + mask.rank() <= x.rank(), "there are too many indices for the tensor");
  require_same_shape(x.builder(), mask.shape(),
                     last_of(first_of(x.shape(), first_axis + mask.rank()), mask.rank()),
                     "the sizes of the mask and of the indexed tensor");
}

// The elements that a list of subscripts selects.
class Selection {
 public:
  enum class Bounds : uint8_t { checked, clamped };

  Selection(Tensor x, const Subscripts& subscripts, Bounds bounds = Bounds::checked) : x_(x) {
    int axis = 0;
    for (const std::optional<Tensor>& subscript : subscripts) {
      if (subscript && is_mask(*subscript)) {
        add_mask(*subscript, axis);
        axis += subscript->rank();
        continue;
      }
      expect(axis < x.rank(), "there are too many indices for the tensor");
      if (subscript) add_integers(*subscript, axis, bounds);
      ++axis;
    }
    arrange();
  }

  const Shape& shape() const { return shape_; }
  bool is_unique() const { return is_unique_; }

  // Where element `i` of the selection is in the tensor.
  Index locate(const Index& i) const {
    const int rank = static_cast<int>(common_.size());
    const Index inner = last_of(first_of(i, place_ + rank), rank);
    Index index = joined(first_of(i, place_), last_of(i, static_cast<int>(i.size()) - place_ - rank));
    for (const Part& part : parts_) {
      const Expr value = part.values.at(inner);
      const Index positions = part.is_flat ? unflatten_index(trusted(value, product(part.sizes)), part.sizes)
                                           : Index{subscript(value, part.sizes[0], Negative::wraps)};
      index.insert(index.begin() + part.axis, positions.begin(), positions.end());
    }
    return index;
  }

 private:
  // One subscript, which stands for the axes of `sizes` from `axis` on.
  struct Part {
    Tensor values;
    int axis;
    Shape sizes;
    bool is_flat;  // The values are row-major positions of a mask's true elements.
  };

  void add_mask(Tensor mask, int axis) {
    require_mask_fits(mask, x_, axis);
    parts_.push_back({true_positions(cast(mask, DType::boolean)), axis, mask.shape(), true});
  }

  void add_integers(Tensor indices, int axis, Bounds bounds) {
    expect_indices(indices);
    if (bounds == Bounds::checked) check_indices(indices, x_.size(axis), Negative::wraps);
    parts_.push_back({indices, axis, {x_.size(axis)}, false});
  }

  // The subscripts' common shape replaces their axes if those are adjacent, and otherwise comes first.
  void arrange() {
    shape_ = x_.shape();
    for (const Part& part : parts_) common_ = broadcast_shapes(x_.builder(), common_, part.values.shape());
    place_ = parts_.empty() ? 0 : parts_.front().axis;
    int removed = 0;
    for (Part& part : parts_) {
      if (part.axis - removed != parts_.front().axis) place_ = 0;
      const auto first = shape_.begin() + (part.axis - removed);
      shape_.erase(first, first + std::ssize(part.sizes));
      removed += static_cast<int>(part.sizes.size());
      part.values = broadcast_to(part.values, common_);
    }
    shape_.insert(shape_.begin() + place_, common_.begin(), common_.end());
    is_unique_ = (parts_.size() == 1 && parts_.front().is_flat) || x_.builder().proves(product(common_) <= 1);
  }

  Tensor x_;
  std::vector<Part> parts_;
  Shape common_, shape_;
  int place_ = 0;
  bool is_unique_ = false;
};

// x[mask] = number needs no positions, so it stays elementwise.
std::optional<Tensor> put_by_select(Tensor x, const Subscripts& subscripts, Tensor value, bool accumulates) {
  const auto is_given = [](const std::optional<Tensor>& subscript) { return subscript.has_value(); };
  if (!value.numel().is(1) || std::ranges::count_if(subscripts, is_given) != 1) return std::nullopt;
  const int axis = static_cast<int>(std::ranges::find_if(subscripts, is_given) - subscripts.begin());
  const Tensor mask = subscripts[axis].value_or(x);
  if (!is_mask(mask)) return std::nullopt;
  require_mask_fits(mask, x, axis);
  const Expr number = only_element(value);
  return x.builder().map(x.shape(), [&](const Index& i) {
    const Expr old = x.at(i);
    const Expr sum = x.dtype() == DType::boolean ? old || number : old + number;
    const Expr is_chosen =
        cast(mask.at(last_of(first_of(i, axis + mask.rank()), mask.rank())), DType::boolean);
    return select(is_chosen, accumulates ? sum : number, old);
  });
}

}  // namespace

Tensor indexed(Tensor x, const Subscripts& subscripts) {
  const Selection selection(x, subscripts);
  return x.builder().map(selection.shape(), [&](const Index& i) { return x.at(selection.locate(i)); });
}

Tensor index_put(Tensor x, const Subscripts& subscripts, Tensor value, bool accumulates) {
  if (const auto result = put_by_select(x, subscripts, value, accumulates)) return *result;
  const Selection selection(x, subscripts);
  const Tensor values = assigned_to(value, selection.shape());
  const ScatterMode mode{accumulates ? std::optional(Reducer::sum) : std::nullopt, selection.is_unique()};
  return x.builder().scatter(x, selection.shape(), mode,
                             [&](const Index& i) { return Write{selection.locate(i), values.at(i)}; });
}

Tensor masked_index(Tensor x, const Subscripts& subscripts, Tensor mask, Expr fill) {
  const Selection selection(x, subscripts, Selection::Bounds::clamped);
  mask = broadcast_to(cast(mask, DType::boolean), selection.shape());
  return x.builder().map(selection.shape(), [&](const Index& i) {
    return when(mask.at(i) && x.numel() > 0, x.at(selection.locate(i)), cast(fill, x.dtype()));
  });
}

Tensor masked_accumulate(Tensor x, const Subscripts& subscripts, Tensor mask, Tensor values) {
  const Selection selection(x, subscripts, Selection::Bounds::clamped);
  mask = broadcast_to(cast(mask, DType::boolean), selection.shape());
  values = assigned_to(cast(values, x.dtype()), selection.shape());
  return x.builder().scatter(x, selection.shape(), {Reducer::sum}, [&](const Index& i) {
    return Write{selection.locate(i), values.at(i), mask.at(i) && x.numel() > 0};
  });
}

Tensor masked_select(Tensor x, Tensor mask) {
  const Shape shape = broadcast_shapes(x.builder(), x.shape(), mask.shape());
  mask = broadcast_to(cast(mask, DType::boolean), shape);
  return take_at(flattened(broadcast_to(x, shape)), 0, true_positions(mask));
}

Tensor masked_scatter(Tensor x, Tensor mask, Tensor source) {
  Builder& builder = x.builder();
  const Shape shape = broadcast_shapes(builder, x.shape(), mask.shape());
  x = broadcast_to(x, shape);
  mask = broadcast_to(cast(mask, DType::boolean), shape);
  source = flattened(cast(source, x.dtype()));
  const Tensor used = scan(Reducer::sum, cast(flattened(mask), DType::i64));
  const auto total = [&](const Index&) { return used.at({used.size(0) - 1}); };
  builder.check({min(used.size(0), 1)},
                [&](const Index& i) { return total(i) <= cast(source.size(0), DType::i64); }, total,
                {"the mask selects {} elements, but the source has only {}", {source.size(0)}});
  return builder.map(shape, [&](const Index& i) {
    const Expr position = trusted(used.at({flatten_index(i, shape)}) - 1, source.size(0));
    return when(mask.at(i) && source.size(0) > 0, source.at({position}), x.at(i));
  });
}

}  // namespace ingot
