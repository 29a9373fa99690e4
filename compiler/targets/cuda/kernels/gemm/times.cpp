#include "compiler/targets/cuda/kernels/gemm/times.h"

#include "compiler/targets/cuda/kernels/gemm_printer.h"

namespace ingot::codegen::cuda {
namespace {

constexpr int narrow = 128, wide = 256, slab = 64;
constexpr double all_warps_speedup =
    2.5;  // Of an epilogue, over the three warps that run it beside a product.

Expr as_real(Expr count) { return cast(count, DType::f64); }
Expr time_for(Expr work, int64_t rate) {
  return work * (1 / static_cast<double>(std::max<int64_t>(rate, 1)));
}

}  // namespace

Expr GemmTimes::results() const { return as_real(problem_.rows) * as_real(problem_.columns); }

Expr GemmTimes::epilogue_by_all_warps() const {
  const Epilogue& epilogue = problem_.epilogue;
  return time_for(results() * (epilogue.cost() / all_warps_speedup / epilogue.parts()), costs_.epilogue_rate);
}

Expr GemmTimes::reading() const {
  return time_for((as_real(problem_.rows) + as_real(problem_.columns)) * as_real(2 * problem_.depth),
                  costs_.memory_rate);
}

Expr GemmTimes::library(bool does_epilogue) const {
  const Expr writing = time_for(2 * results(), costs_.memory_rate);
  const Expr multiplying = time_for(results() * as_real(problem_.depth), costs_.large_gemm_rate);
  const Expr product = costs_.large_gemm_start + max(multiplying + writing / 2, reading() + writing);
  if (does_epilogue) return product;
  return product + costs_.kernel_start +
         max(writing * (1 + 1.0 / problem_.epilogue.parts()), epilogue_by_all_warps());
}

Expr GemmTimes::tiled() const {
  const Expr depth = as_real(ceil_div(problem_.depth, medium_tiles.depth) * medium_tiles.depth);
  // A block takes its tile through the whole depth, however few tiles there are.
  const Expr wave = as_real(costs_.multiprocessors * small_tiles.rows * small_tiles.columns);
  return costs_.kernel_start + time_for(max(results(), wave) * depth, costs_.tiled_gemm_rate) +
         epilogue_by_all_warps();
}

// A wave gives each multiprocessor one tile, and hides the epilogue of the wave before.
Expr GemmTimes::persistent_at(Expr rows, const PersistentTiling& tiling) const {
  constexpr double narrow_slowdown = 1.25;  // It loads a third more for each term.
  const int parts = problem_.epilogue.parts();
  const int64_t blocks = std::max<int64_t>(costs_.multiprocessors, 1);
  const Expr tiles = ceil_div(rows, PersistentTiling::rows) * ceil_div(problem_.columns, tiling.columns);
  const double results = static_cast<double>(blocks) * PersistentTiling::rows * tiling.columns;
  const Expr depth = as_real(ceil_div(problem_.depth, PersistentTiling::depth) * PersistentTiling::depth);
  const Expr product =
      time_for(depth * (results * (tiling.columns == narrow ? narrow_slowdown : 1)), costs_.large_gemm_rate);
  const Expr epilogue =
      time_for(real(results * problem_.epilogue.cost() / parts, DType::f64), costs_.epilogue_rate);
  const double own_share = static_cast<double>(tiling.own_slabs * slab * parts) / tiling.columns;
  const Expr wave = max(product + epilogue * (own_share / all_warps_speedup), epilogue * (1 - own_share));
  return product + as_real(ceil_div(tiles, blocks) - 1) * wave + epilogue * (1 / all_warps_speedup);
}

Expr GemmTimes::persistent(const PersistentTiling& tiling) const {
  return costs_.kernel_start + max(persistent_at(problem_.rows, tiling), reading());
}

PersistentTiling GemmTimes::best_tiling() const {
  constexpr int64_t plenty = 1 << 20;
  const Expr rows = std::min(problem_.rows.range().high, plenty);
  PersistentTiling best{.columns = wide};
  for (const int columns : {wide, narrow}) {
    for (PersistentTiling each{.columns = columns};
         each.own_slabs * slab * problem_.epilogue.parts() < columns; ++each.own_slabs) {
      if ((persistent_at(rows, each) < persistent_at(rows, best)).is_true()) best = each;
    }
  }
  return best;
}

}  // namespace ingot::codegen::cuda
