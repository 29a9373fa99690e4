// torchvision's operators on boxes.
#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/images/boxes.h"

namespace ingot::aten {
namespace {

Tensor nms(const Call& call) {
  return suppress_non_maxima(call.tensor("dets"), call.tensor("scores"), call.scalar("iou_threshold"));
}

RoiOptions options_of(const Call& call, bool has_channels_by_bin) {
  return {.height = call.size("pooled_height"),
          .width = call.size("pooled_width"),
          .scale = call.scalar("spatial_scale"),
          .samples = call.has("sampling_ratio") ? call.integer("sampling_ratio") : 0,
          .is_aligned = has_channels_by_bin || call.flag("aligned"),
          .has_channels_by_bin = has_channels_by_bin};
}

}  // namespace

void add_detection(Registry& registry) {
  registry.add("torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor", nms);
  const auto add = [&](std::string_view name, std::string_view more, auto pool) {
    registry.add(
        fmt::format("torchvision::{}(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
                    "SymInt pooled_width{}) -> Tensor",
                    name, more),
        [=](const Call& call) {
          return pool(call.tensor("input"), call.tensor("rois"), options_of(call, name.starts_with("ps_")));
        });
  };
  add("roi_align", ", int sampling_ratio, bool aligned", roi_align);
  add("ps_roi_align", ", int sampling_ratio", roi_align);
  add("roi_pool", "", roi_pool);
  add("ps_roi_pool", "", roi_pool);
}

}  // namespace ingot::aten
