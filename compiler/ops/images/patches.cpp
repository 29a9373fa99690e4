#include "compiler/ops/images/patches.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/subscripts.h"

namespace ingot {
namespace {

Shape window_counts(Builder& builder, const Slides& slides, const Shape& image) {
  return {slides[0].count(builder, image[0]), slides[1].count(builder, image[1])};
}

}  // namespace

Tensor patches_of(Tensor x, const Slides& slides, const Shape& windows) {
  const int rank = static_cast<int>(slides.size());
  const int leading = x.rank() - rank;
  Shape shape = first_of(x.shape(), leading);
  for (const Slide& slide : slides) shape.push_back(slide.size);
  return x.builder().map(joined(shape, windows), [&](const Index& i) {
    Index source = first_of(i, leading);
    Expr is_inside = boolean(true);
    for (int axis = 0; axis < rank; ++axis) {
      source.push_back(slides[axis].position(i[x.rank() + axis], i[leading + axis]));
      is_inside = is_inside && source.back() >= 0 && source.back() < x.size(leading + axis);
    }
    return when(is_inside, x.at(source), integer(0, x.dtype()));
  });
}

Tensor overlap_add(Builder& builder, const Shape& shape, const Slides& slides, const Shape& windows,
                   const Patch& patch) {
  const int rank = static_cast<int>(slides.size());
  // Without dilation, only every stride-th tap can fall on an element.
  Shape candidates;
  for (const Slide& slide : slides) {
    candidates.push_back(slide.dilation.is(1) ? builder.simplify(ceil_div(slide.size, slide.stride))
                                              : slide.size);
  }
  return builder.reduce(Reducer::sum, shape, candidates, [&](const Index& i, const Index& candidate) {
    Index tap = candidate;
    Index window = last_of(i, rank);
    Expr exists = boolean(true);
    for (int axis = 0; axis < rank; ++axis) {
      const Slide& slide = slides[axis];
      const Expr padded = window[axis] + slide.padding;
      if (slide.dilation.is(1)) {
        tap[axis] = padded % slide.stride + candidate[axis] * slide.stride;
        window[axis] = padded / slide.stride - candidate[axis];
        exists = exists && tap[axis] < slide.size;
      } else {
        const Expr start = padded - tap[axis] * slide.dilation;
        window[axis] = start / slide.stride;
        exists = exists && start % slide.stride == 0;
      }
      exists = exists && window[axis] >= 0 && window[axis] < windows[axis];
    }
    const Expr value = patch(first_of(i, static_cast<int>(i.size()) - rank), tap, window);
    return when(exists, value, integer(0, value.dtype()));
  });
}

Tensor image_to_columns(Tensor x, const Slides& slides) {
  expect_rank(x, 3, 4, "input");
  const int batch = x.rank() - 3;
  const Shape taps = {slides[0].size, slides[1].size};
  const Shape windows = window_counts(x.builder(), slides, last_of(x.shape(), 2));
  const Shape leading = first_of(x.shape(), batch + 1);
  return reshape(patches_of(x, slides, windows),
                 joined(with(leading, batch, leading.back() * product(taps)), {product(windows)}));
}

Tensor columns_to_image(Tensor x, const Slides& slides, const Shape& image) {
  Builder& builder = x.builder();
  expect_rank(x, 2, 3, "input");
  const int batch = x.rank() - 2;
  const Shape taps = {slides[0].size, slides[1].size};
  const Shape windows = window_counts(builder, slides, image);
  builder.require(x.size(-2) % product(taps) == 0,
                  {"{} rows do not divide into windows of {}", {x.size(-2), product(taps)}});
  builder.require_equal(x.size(-1), product(windows), "the numbers of columns and of windows");
  const Shape shape = joined(first_of(x.shape(), batch), inserted(image, 0, x.size(-2) / product(taps)));
  return overlap_add(builder, shape, slides, windows,
                     [&](const Index& leading, const Index& tap, const Index& window) {
                       const Expr row = leading.back() * product(taps) + flatten_index(tap, taps);
                       return x.at(joined(with(leading, batch, row), {flatten_index(window, windows)}));
                     });
}

}  // namespace ingot
