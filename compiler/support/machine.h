// What code is compiled for. Each target lists its machines in compiler/targets/*/machines.cpp.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/features.h"

namespace ingot {

// The thresholds that steer speed. None decides whether a result is right.
struct Costs {
  // A map that is read more than once is computed again rather than stored, up to this much arithmetic (an
  // addition is 1) and this many loads.
  int64_t recomputed_work = 8;
  int64_t recomputed_loads = 2;

  // A long reduction with at most `..._results` results is cut into chunks of `..._chunk` elements, which
  // run in parallel. It runs along rows if the elements that it folds are neighbours in memory.
  int64_t row_chunk = 16384;
  int64_t row_chunk_results = 8;
  int64_t column_chunk = 64;
  int64_t column_chunk_results = 8192;

  // Generated loops beat a GEMM kernel on batches of products of up to this many multiply-adds each, and on
  // convolutions of up to `thin_channels` into up to `thin_filters`.
  int64_t tiny_gemm = 128;
  int64_t thin_channels = 4;
  int64_t thin_filters = 3;
  // A grouped convolution is a batch of products from this many channels in a group.
  int64_t gemm_channels = 0;

  // Up to these numbers of multiply-adds, a target's own GEMM with its fused epilogue beats the vendor's
  // library: where the library does the whole epilogue, and where it would need a second kernel.
  int64_t fused_gemm = 0;
  int64_t fused_gemm_saving_a_kernel = 0;
  // From this many columns, aligning a product's rows gains more than it costs to copy the result out.
  int64_t padded_gemm_columns = 0;

  void set(std::string_view name, int64_t value);  // A UserError lists the names.
};

struct Machine {
  std::string name;    // As the command line and the machine's compiler spell it.
  std::string tag;     // An identifier that keeps its code apart from other machines' in one library.
  std::string triple;  // LLVM's.
  Features features = 0;
  Costs costs = {};
};

// The machines of one library, best first. They share one schedule and one form of the weights.
struct Machines {
  std::vector<Machine> all;

  const Costs& costs() const { return all.front().costs; }
  bool all_have(Features features) const;
  bool any_has(Features features) const;
};

}  // namespace ingot
