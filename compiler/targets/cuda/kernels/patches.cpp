#include "compiler/targets/cuda/kernels/patches.h"

namespace ingot::codegen::cuda {

std::string as_u32(Printer& printer, Expr value) { return fmt::format("u32({})", printer.scalar(value)); }

std::string Patches::text(RoutineSource& source) const {
  Printer& device = source.device();
  const Operand& input = source.operand(0);
  Fields fields{{"data", device.address(input.buffer, input.offset)},
                {"image_stride", device.scalar(input.strides[image_axis])},
                {"channels", as_u32(device, channels)}};
  for (const auto& [name, axis] : {std::pair("z", z), std::pair("y", y), std::pair("x", x)}) {
    if (axis.size.is(1) && axis.output.is(1) && axis.window.is(1) && axis.padding.is(0)) continue;
    fields.emplace_back(name, designated({{"pitch", device.scalar(axis.pitch)},
                                          {"size", as_u32(device, axis.size)},
                                          {"output", as_u32(device, axis.output)},
                                          {"window", as_u32(device, axis.window)},
                                          {"stride", fmt::format("int({})", axis.stride)},
                                          {"dilation", fmt::format("int({})", axis.dilation)},
                                          {"padding", fmt::format("int({})", device.scalar(axis.padding))}}));
  }
  return designated(fields);
}

}  // namespace ingot::codegen::cuda
