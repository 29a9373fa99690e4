// torchvision's operators on boxes.
#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/images/boxes.h"

namespace ingot::aten {
namespace {

Tensor nms(const Call& call) {
  return suppress_non_maxima(call.tensor("dets"), call.tensor("scores"), call.scalar("iou_threshold"));
}

Tensor roi_align_of(const Call& call) {
  return roi_align(call.tensor("input"), call.tensor("rois"),
                   {.height = call.size("pooled_height"),
                    .width = call.size("pooled_width"),
                    .scale = call.scalar("spatial_scale"),
                    .samples = call.integer("sampling_ratio"),
                    .is_aligned = call.flag("aligned")});
}

}  // namespace

void add_detection(Registry& registry) {
  registry.add("torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor", nms);
  registry.add(
      "torchvision::roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor",
      roi_align_of);
}

}  // namespace ingot::aten
