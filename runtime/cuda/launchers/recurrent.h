// Launches the recurrent kernel. Generated host code includes this.
#pragma once

#include "kernels/cuda/recurrent/problem.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/launchers/sizes.h"

namespace ingot::cuda {

struct RecurrentLaunch {
  Recurrent problem;  // Without its splits and signals.
  i64 tiles;          // Of units, in all directions.
  int kernel;         // That takes 8 rows at once.
  int tall_kernel;    // That takes 32, or -1.
};

// A step is quickest with a block for each tile of units and of rows, as long as all are resident.
inline bool recur(rt::Call* call, RecurrentLaunch job) {
  Recurrent& problem = job.problem;
  if (problem.batch == 0) return true;
  const bool is_tall =
      job.tall_kernel >= 0 && problem.batch > 8 &&
      job.tiles * ((problem.batch + 7) / 8) > resident_blocks(call, job.kernel, recurrent_threads);
  const int kernel = is_tall ? job.tall_kernel : job.kernel;
  const i64 rows = is_tall ? 32 : 8, row_tiles = (problem.batch + rows - 1) / rows;
  const i64 resident = resident_blocks(call, kernel, recurrent_threads);
  problem.splits = resident < job.tiles ? 1 : least(resident / job.tiles, row_tiles);
  problem.signals = signals(call);
  const Launch shape{.kernel = kernel,
                     .threads = recurrent_threads,
                     .blocks = least(job.tiles * problem.splits, resident),
                     .is_cooperative = true};
  return launch(call, shape, &problem, sizeof problem);
}

}  // namespace ingot::cuda
