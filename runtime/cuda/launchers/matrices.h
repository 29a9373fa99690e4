// Launches the kernels that factorise matrices. Generated host code includes this.
#pragma once

#include "kernels/cuda/matrices/problem.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/launchers/sizes.h"

namespace ingot::cuda {

struct MatrixLaunch {
  MatrixProblem problem;
  i64 element_bytes;
  bool rotates;
  int held_kernel, in_place_kernel;
};

inline bool factorise(rt::Call* call, MatrixLaunch job) {
  constexpr i64 most_held_bytes = 96 << 10, least_elements_of_a_block = 8192, least_large_side = 96;
  MatrixProblem& problem = job.problem;
  const i64 elements = problem.rows * problem.columns;
  if (problem.count * elements == 0) return true;
  // Small crews wait less for each other, but only many matrices fill the GPU with them.
  const i64 elements_each = problem.count >= 2L * multiprocessors(call) ? 16 : 4;
  const i64 threads = clamp(power_of_two_above(elements / elements_each), warp_size, most_crew_threads);
  problem.width = clamp(threads / power_of_two_above(ceil_div(problem.rows, 2)), 1, warp_size);
  // An odd number of steps between rows spreads a column over the banks.
  const i64 step = job.rotates ? problem.width : 1;
  problem.stride = (ceil_div(problem.columns, step) | 1) * step;
  Launch shape{job.held_kernel, static_cast<int>(threads), problem.count};
  // A held matrix would wait for memory at each of its factors' steps.
  const i64 side = problem.scales != nullptr ? problem.steps : problem.rows;
  const bool has_large_factors =
      problem.factors != nullptr && side >= least_large_side && problem.count <= multiprocessors(call);
  if (const i64 bytes = problem.rows * problem.stride * job.element_bytes;
      bytes <= most_held_bytes && !has_large_factors) {
    shape.shared_bytes = static_cast<int>(bytes);
    return launch_problem(call, shape, problem);
  }

  shape.kernel = job.in_place_kernel;
  shape.threads = most_crew_threads;
  if (!job.rotates) {
    constexpr int other_bytes = 12 << 10;  // The kernel's fixed ones, and the system's.
    shape.shared_bytes = shared_bytes_of_multiprocessor(call) - other_bytes;
    problem.shared_elements = shape.shared_bytes / job.element_bytes;
  }
  const i64 free_blocks = least(multiprocessors(call), resident_blocks(call, shape.kernel, shape.threads));
  const i64 factor_elements = problem.factors == nullptr ? 0 : side * side;
  const i64 blocks =
      least(free_blocks / problem.count, (elements + factor_elements) / least_elements_of_a_block);
  constexpr i64 fewest_that_repay_a_barrier = 4;
  problem.width = warp_size;
  if (blocks >= fewest_that_repay_a_barrier) {
    problem.blocks = blocks;
    problem.signals = signals(call);
    problem.last_vote = reinterpret_cast<u32*>(rt::scratch(call, sizeof(u32)));
    if (problem.last_vote == nullptr) return false;
    shape.blocks *= blocks;
    shape.is_cooperative = true;
  }
  return launch_problem(call, shape, problem);
}

}  // namespace ingot::cuda
