#include "compiler/support/machine.h"

#include <algorithm>
#include <map>

#include "compiler/support/error.h"

namespace ingot {

extern const Costs typical_costs{};

void Costs::set(std::string_view name, int64_t value) {
  const std::map<std::string_view, int64_t*> fields{{"recomputed_work", &recomputed_work},
                                                    {"recomputed_loads", &recomputed_loads},
                                                    {"row_chunk", &row_chunk},
                                                    {"row_chunk_results", &row_chunk_results},
                                                    {"column_chunk", &column_chunk},
                                                    {"column_chunk_results", &column_chunk_results},
                                                    {"unrolled_terms", &unrolled_terms},
                                                    {"tiny_gemm", &tiny_gemm},
                                                    {"warp_rows", &warp_rows},
                                                    {"warp_terms", &warp_terms},
                                                    {"tap_filters", &tap_filters},
                                                    {"sparse_percent", &sparse_percent},
                                                    {"thin_channels", &thin_channels},
                                                    {"thin_filters", &thin_filters},
                                                    {"row_filters", &row_filters},
                                                    {"row_width", &row_width},
                                                    {"direct_filters", &direct_filters},
                                                    {"gemm_channels", &gemm_channels},
                                                    {"composed_fourier", &composed_fourier},
                                                    {"composed_matrix", &composed_matrix},
                                                    {"composed_spectrum", &composed_spectrum},
                                                    {"turned_resize_rows", &turned_resize_rows},
                                                    {"band_work", &band_work},
                                                    {"band_reuse", &band_reuse},
                                                    {"chain_cache", &chain_cache},
                                                    {"small_kernel", &small_kernel},
                                                    {"paged_cache_bytes", &paged_cache_bytes},
                                                    {"multiprocessors", &multiprocessors},
                                                    {"kernel_start", &kernel_start},
                                                    {"large_gemm_start", &large_gemm_start},
                                                    {"large_gemm_rate", &large_gemm_rate},
                                                    {"tiled_gemm_rate", &tiled_gemm_rate},
                                                    {"epilogue_rate", &epilogue_rate},
                                                    {"memory_rate", &memory_rate},
                                                    {"streamed_gemv_weights", &streamed_gemv_weights},
                                                    {"streamed_weights", &streamed_weights},
                                                    {"narrow_gemm_columns", &narrow_gemm_columns},
                                                    {"narrow_gemm_stages", &narrow_gemm_stages},
                                                    {"padded_gemm_columns", &padded_gemm_columns}};
  const auto found = fields.find(name);
  if (found == fields.end()) {
    std::string names;
    for (const auto& field : fields) names.append(names.empty() ? "" : ", ").append(field.first);
    throw UserError("there is no cost '{}'; choose from {}", name, names);
  }
  constexpr int64_t largest = int64_t{1} << 48;
  if (value < 0 || value > largest) throw UserError("the cost {} must be from 0 to 2^48", name);
  *found->second = value;
}

int host_vector_bytes() {
#ifdef __aarch64__
  return 16;
#else
  return __builtin_cpu_supports("x86-64-v4") ? 64 : 32;
#endif
}

bool Machines::all_have(Features features) const {
  return std::ranges::all_of(all, [&](const Machine& each) { return includes(each.features, features); });
}

bool Machines::any_has(Features features) const {
  return std::ranges::any_of(all, [&](const Machine& each) { return includes(each.features, features); });
}

}  // namespace ingot
