#include "compiler/frontends/onnx/registry.h"

namespace ingot::onnx {

const Registry& registry() {
  static const Registry all = [] {
    Registry families;
    for (const auto add : {add_attention, add_control_flow, add_creation, add_elementwise, add_images,
                           add_indexing, add_normalisation, add_products, add_quantisation, add_recurrent,
                           add_reductions, add_resize, add_sequences, add_shapes, add_signals, add_windows})
      add(families);
    return families;
  }();
  return all;
}

}  // namespace ingot::onnx
