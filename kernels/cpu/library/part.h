// Cuts a convolution down to the lines that a chain asks of it.
#pragma once

#include "kernels/cpu/library.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// Its result has `columns` filters.
template <class Problem>
Problem wanted_part(const rt::Call* call, Problem problem, i64 columns) {
  if (call->part == nullptr) return problem;
  const rt::Part& part = *call->part;
  Window& window = problem.window;
  const i64 first_row = (part.image * window.output[0] + part.begin) * window.output[1];
  problem.input.data += part.image * problem.input.strides[0];
  problem.input.sizes[0] = 1;
  window.padding[0] -= part.begin * window.stride[0];
  window.output[0] = part.end - part.begin;
  Result& result = problem.result;
  result.first_row = first_row;
  if (result.data != nullptr) result.data += first_row * columns;
  for (const f32*& stream : result.epilogue.streams) {
    if (stream != nullptr) stream += first_row * columns;
  }
  return problem;
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
