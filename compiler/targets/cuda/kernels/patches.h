// The left operand of a product or convolution, as a cuda::Patches of kernels/cuda/patches.h.
#pragma once

#include "compiler/targets/cuda/routines.h"

namespace ingot::codegen::cuda {

// How a convolution's window moves along one axis of its input.
struct PatchAxis {
  Expr pitch = 0, size = 1, output = 1, window = 1;
  int64_t stride = 1, dilation = 1;
  Expr padding = 0;
};

// The rows of a library call's first operand: windows with `channels` in each of `groups`, or those of a
// matrix.
struct Patches {
  Expr channels;
  int64_t groups = 1;
  int image_axis = 1;
  PatchAxis z = {}, y = {}, x = {};

  std::string text(RoutineSource& source) const;
};

std::string as_u32(Printer& printer, Expr value);

}  // namespace ingot::codegen::cuda
