// The GPUs that there is code for: sm_80, and any later one that NVRTC knows.
#include <charconv>
#include <set>

#include "compiler/support/error.h"
#include "compiler/targets/cuda/target.h"

namespace ingot::codegen::cuda {
namespace {

int architecture_named(const std::string& name) {
  constexpr int oldest = 80;
  int number = 0;
  const char* end = name.data() + name.size();
  if (!name.starts_with("sm_") || std::from_chars(name.data() + 3, end, number).ptr != end ||
      number < oldest) {
    throw UserError("there is no CUDA architecture '{}' that ingot compiles for; name sm_80 or a later one",
                    name);
  }
  return number;
}

constexpr Costs gpu_costs() {
  constexpr int64_t mma_depth = 16;
  Costs costs;
  // A sweep on an H200 found none of these better when larger or smaller: see docs/gpu.md.
  costs.recomputed_work = 8;
  costs.recomputed_loads = 2;
  costs.row_chunk = 16384;
  costs.column_chunk = 64;
  costs.gemm_channels = mma_depth;
  costs.direct_filters = 64;
  costs.tap_filters = 16;
  costs.warp_terms = 72;
  costs.warp_rows = 40;
  costs.tiny_gemm = 128;
  costs.unrolled_terms = 0;
  costs.band_work = 0;
  costs.small_kernel = 1 << 18;
  costs.turned_resize_rows = 0;
  costs.paged_cache_bytes = 32 << 20;
  // An H100's, in bfloat16. Choices rest on their ratios, which other cards share more closely.
  costs.multiprocessors = 132;
  costs.kernel_start = 1'700;
  costs.large_gemm_start = 2'800;
  costs.large_gemm_rate = 400'000;
  costs.tiled_gemm_rate = 145'000;
  costs.epilogue_rate = 7'700;
  costs.memory_rate = 3'000;
  costs.streamed_gemv_weights = 1 << 20;
  costs.streamed_weights = 1 << 20;
  costs.narrow_gemm_columns = 32;
  costs.narrow_gemm_stages = 4;
  costs.padded_gemm_columns = 512;
  return costs;
}

}  // namespace

Machines machines_named(const std::vector<std::string>& names) {
  constexpr int hopper = 90;
  std::set<int, std::greater<>> architectures;
  for (const std::string& name : names) architectures.insert(architecture_named(name));
  Machines machines;
  for (const int architecture : architectures) {
    const std::string name = fmt::format("sm_{}", architecture);
    machines.all.push_back({name, name, "nvptx64-nvidia-cuda",
                            architecture == hopper ? feature::warp_group_mma : 0, gpu_costs()});
  }
  return machines;
}

int architecture_of(const Machine& machine) { return architecture_named(machine.name); }

}  // namespace ingot::codegen::cuda
