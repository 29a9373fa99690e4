// Launches ingot's own GEMM kernels, of kernels/cuda/gemm.
#pragma once

#include "kernels/cuda/gemm/tilings.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/tensor_maps.h"

namespace ingot::cuda {

struct GemmSizes {
  i64 rows, columns, depth;
  i64 groups = 0;  // 0 if it is not grouped.
  int parts = 1;   // As in GemmForm.
};

// The kernel takes a DepthSplit after `parameters`, or with warp groups a MappedSplit.
struct StreamingLaunch {
  int kernel;
  StreamTiling tiling;
  GemmSizes sizes;
  int shared_bytes;
  const void* left = nullptr;  // For that map.
  i64 left_stride = 0;
};
bool launch_gemm(rt::Call* call, const StreamingLaunch& gemm, const void* parameters, int bytes);

// The kernel takes GemmMaps after `parameters`.
struct PersistentLaunch {
  int kernel;
  PersistentTiling tiling;
  GemmSizes sizes;
  const void* left;  // Null if the kernel gathers its rows.
  i64 left_stride;
  const void* weights;
};
bool launch_gemm(rt::Call* call, const PersistentLaunch& gemm, const void* parameters, int bytes);

}  // namespace ingot::cuda
