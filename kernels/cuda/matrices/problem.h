// What the host tells the kernels that factorise matrices.
#pragma once

#include "kernels/cuda/shared.h"

namespace ingot::cuda {

constexpr int most_crew_threads = 512;  // In one block.
constexpr int widest_panel = 32, narrowest_panel = 3;

// Tensors are dense. Each kernel turns `count` matrices `in` into as many `out`, of the same size.
struct MatrixProblem {
  const void* in;
  void* out;
  i64 count, rows, columns;
  i64 steps = 0;                  // Or the columns that decide the angles of rotations.
  const void* factors = nullptr;  // Of a triangular system, or of reflections.
  const void* scales = nullptr;   // Of reflections.
  void* notes = nullptr;          // A pivot or a scale for each step.

  // The launcher fills in the rest.
  i64 stride = 0;           // Between the rows of a matrix in shared memory.
  i64 blocks = 1;           // For each matrix.
  i64 width = 0;            // The lanes that share a pair of rows.
  i64 shared_elements = 0;  // That a panel may take.
  Signals* signals = nullptr;
  u32* last_vote = nullptr;
};

}  // namespace ingot::cuda
