#include "compiler/targets/cuda/kernels/gemm/times.h"

namespace ingot::codegen::cuda {
namespace {

constexpr int narrow = 128, wide = 256;

Expr as_real(Expr count) { return cast(count, DType::f64); }
Expr time_for(Expr work, int64_t rate) {
  return work * (1 / static_cast<double>(std::max<int64_t>(rate, 1)));
}

}  // namespace

Expr GemmTimes::multiply_adds() const {
  return as_real(problem_.rows) * (as_real(problem_.columns) * as_real(problem_.depth));
}

Expr GemmTimes::reading() const {
  return time_for((as_real(problem_.rows) + as_real(problem_.columns)) * as_real(2 * problem_.depth),
                  costs_.memory_rate);
}

Expr GemmTimes::library(bool does_epilogue) const {
  const Expr results = as_real(problem_.rows) * as_real(problem_.columns);
  const Expr writing = time_for(2 * results, costs_.memory_rate);
  const Expr multiplying = time_for(multiply_adds(), costs_.large_gemm_rate);
  const Expr product = costs_.large_gemm_start + max(multiplying + writing / 2, reading() + writing);
  if (does_epilogue) return product;
  constexpr double own_kernel_speedup = 2.5;  // There the epilogue has all warps.
  const double share = 1.0 / problem_.epilogue.parts();
  const Expr arithmetic =
      time_for(results * (share * problem_.epilogue.cost() / own_kernel_speedup), costs_.epilogue_rate);
  return product + costs_.kernel_start + max(writing * (1 + share), arithmetic);
}

Expr GemmTimes::tiled() const {
  return costs_.kernel_start + time_for(multiply_adds(), costs_.tiled_gemm_rate);
}

// A wave gives each multiprocessor one tile, and hides the epilogue of the wave before.
Expr GemmTimes::persistent_at(Expr rows, int tile_columns) const {
  constexpr double narrow_slowdown = 1.25;     // It loads a third more for each term.
  constexpr double last_epilogue_share = 0.4;  // All warps work on that one.
  const int64_t blocks = std::max<int64_t>(costs_.multiprocessors, 1);
  const Expr tiles = ceil_div(rows, PersistentTiling::rows) * ceil_div(problem_.columns, tile_columns);
  const double results = static_cast<double>(blocks) * PersistentTiling::rows * tile_columns;
  const Expr depth = as_real(ceil_div(problem_.depth, PersistentTiling::depth) * PersistentTiling::depth);
  const Expr product =
      time_for(depth * (results * (tile_columns == narrow ? narrow_slowdown : 1)), costs_.large_gemm_rate);
  const Expr epilogue = time_for(
      real(results * problem_.epilogue.cost() / problem_.epilogue.parts(), DType::f64), costs_.epilogue_rate);
  const Expr later_waves = as_real(ceil_div(tiles, blocks) - 1);
  return product + later_waves * max(product, epilogue) + epilogue * last_epilogue_share;
}

Expr GemmTimes::persistent(int tile_columns) const {
  return costs_.kernel_start + max(persistent_at(problem_.rows, tile_columns), reading());
}

int GemmTimes::best_tile_columns() const {
  constexpr int64_t plenty = 1 << 20;
  const Expr rows = std::min(problem_.rows.range().high, plenty);
  return (persistent_at(rows, narrow) < persistent_at(rows, wide)).is_true() ? narrow : wide;
}

}  // namespace ingot::codegen::cuda
