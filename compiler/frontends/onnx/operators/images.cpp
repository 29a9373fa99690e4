// Sampling images, and operators on boxes.
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/images/boxes.h"
#include "compiler/ops/images/grid_sampling.h"

namespace ingot::onnx {
namespace {

Tensor sampled(const Call& call) {
  const std::string_view mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view outside = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const GridOptions options{mode == "nearest"         ? Sampling::nearest
                            : mode.ends_with("cubic") ? Sampling::cubic
                                                      : Sampling::linear,
                            outside == "zeros"    ? Outside::zeros
                            : outside == "border" ? Outside::border
                                                  : Outside::reflection,
                            call.flag("align_corners")};
  return grid_sample(call.floats(0), call.floats(1), options);
}

Tensor aligned_regions(const Call& call) {
  call.choice("mode", {"avg"});
  const Tensor boxes = widen(call.floats(1, 2, 2)), images = call.tensor(2, 1, 1);
  const bool is_aligned =
      call.opset() >= 16 &&
      call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  return roi_align(
      call.floats(0), concatenate({cast(unsqueeze(images, 1), boxes.dtype()), boxes}, 1),
      {call.count("output_height", 1), call.count("output_width", 1),
       real(call.number("spatial_scale", 1), DType::f64), call.integer("sampling_ratio", 0), is_aligned});
}

// The lower and then the upper edges, from two corners in any order or from a centre and sizes.
Tensor edges_of(Tensor boxes, bool is_centred) {
  return boxes.builder().map(boxes.shape(), [&](const Index& i) {
    const Expr a = boxes.at(with(i, 2, i[2] % 2)), b = boxes.at(with(i, 2, i[2] % 2 + 2));
    return is_centred ? select(i[2] < 2, a - b / 2, a + b / 2) : select(i[2] < 2, min(a, b), max(a, b));
  });
}

// Each image and class fills a row of a table with the boxes that it keeps, best first.
Tensor suppressed(const Call& call) {
  Builder& builder = call.builder();
  const Tensor scores = call.floats(1, 3, 3);
  require_shape(call.floats(0), {scores.size(0), scores.size(2), 4}, "the boxes");
  const Tensor boxes = edges_of(call.floats(0), call.flag("center_point_box"));
  const Expr most = clamp(call.has(2) ? call.size(2) : 0, 0, scores.size(2));
  const Expr overlap = call.has(3) ? cast(call.scalar(3), DType::f64) : real(0, DType::f64);
  const Expr threshold = call.has(4) ? cast(call.scalar(4), scores.dtype()) : Expr();
  const Shape shape = with(scores.shape(), 2, most);
  const auto fill_row = [&](Expr row, const Tensors& table) {
    const Index place = unflatten_index(row, first_of(shape, 2));
    const Tensor own = pick(pick(scores, 0, place[0]), 0, place[1]);
    const Tensor candidates =
        threshold.is_null() ? iota(builder, own.size(0))
                            : true_positions(elementwise(own, [&](Expr score) { return score > threshold; }));
    const Tensor kept = take_at(candidates, 0,
                                suppress_non_maxima(take_at(pick(boxes, 0, place[0]), 0, candidates),
                                                    take_at(own, 0, candidates), overlap));
    return Tensors{builder.scatter(table[0], {min(kept.size(0), most)}, {.is_unique = true},
                                   [&](const Index& i) { return Write{joined(place, i), kept.at(i)}; })};
  };
  const Tensor table = flattened(
      repeat_steps(shape[0] * shape[1], {full(builder, shape, integer(-1, DType::i64))}, fill_row)[0]);
  const Tensor filled = true_positions(elementwise(table, [](Expr box) { return box >= 0; }));
  return builder.map({filled.size(0), 3}, [&](const Index& i) {
    const Expr flat = trusted(filled.at({i[0]}), table.size(0));
    const Index place = unflatten_index(flat, shape);
    return select(i[1] == 2, table.at({flat}), cast(select(i[1] == 0, place[0], place[1]), DType::i64));
  });
}

}  // namespace

void add_images(Registry& registry) {
  registry.add("GridSample", sampled);
  registry.add("AffineGrid", [](const Call& call) {
    return affine_grid(call.floats(0), call.sizes(1), call.flag("align_corners"));
  });
  registry.add("RoiAlign", aligned_regions);
  registry.add("NonMaxSuppression", suppressed);
}

}  // namespace ingot::onnx
