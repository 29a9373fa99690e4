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

  // Independent rows run in bands, each of at least `band_work` operations, and of `band_reuse` for each
  // byte of the weights that it reads. 0 is never.
  int64_t band_work = 10'000'000;
  int64_t band_reuse = 20;
  // Convolutions that hand on more bytes than this run as a chain, in strips that fit in it. 0 is never.
  int64_t chain_cache = 0;
  // Unrelated neighbours that store up to this many elements each become one kernel.
  int64_t small_kernel = 0;

  // A reduction of up to this many terms becomes one formula.
  int64_t unrolled_terms = 9;

  // Generated loops beat a GEMM kernel on batches of products of up to this many multiply-adds each, and on
  // convolutions of up to `thin_channels` into up to `thin_filters`.
  int64_t tiny_gemm = 1024;
  int64_t thin_channels = 4;
  int64_t thin_filters = 3;
  // After a rectifier, a product skips zeros where up to this share of a block is not zero. 0 is never.
  int64_t sparse_percent = 0;
  // With up to this many filters in a group, a convolution's vectors run along rows of at least this width.
  int64_t row_filters = 8;
  int64_t row_width = 24;
  // Up to this many filters of many channels become one product, with a column for each tap.
  int64_t tap_filters = 8;
  // A GPU's direct kernel convolves float32 into up to this many filters.
  int64_t direct_filters = 0;
  // Warps convolve 16-bit floats alone, rather than as a block, with up to this many terms in a sum, and few
  // filters from `warp_rows` rows for each term.
  int64_t warp_terms = 0;
  int64_t warp_rows = 0;
  // A grouped convolution is a batch of products from this many channels in a group.
  int64_t gemm_channels = 0;
  // Fourier transforms of up to this length are composed of products.
  int64_t composed_fourier = 1;
  // So are factorisations with sides up to this, whose vectors then run along the batch, and spectra.
  int64_t composed_matrix = 8;
  int64_t composed_spectrum = 0;
  // From this many rows, bytes are transposed to resize them along their rows. 0 is never.
  int64_t turned_resize_rows = 16;
  // Caches of this many bytes in all are laid out to take memory as they fill. 0 is never.
  int64_t paged_cache_bytes = 0;

  // What a GPU's ways to multiply are timed by, in compiler/targets/cuda/kernels/gemm/times.cpp. Starts are
  // nanoseconds, and rates are for one nanosecond of the whole GPU.
  int64_t multiprocessors = 0;
  int64_t kernel_start = 0;
  int64_t large_gemm_start = 0;  // Of the vendor's library.
  int64_t large_gemm_rate = 0;   // Multiply-adds, by that library or the persistent kernel.
  int64_t tiled_gemm_rate = 0;   // Multiply-adds, in small tiles.
  int64_t epilogue_rate = 0;     // Additions, beside a product.
  int64_t memory_rate = 0;       // Bytes.
  // From these numbers of weights, the streaming GEMM takes a single row, and more than 8 rows.
  int64_t streamed_gemv_weights = 0;
  int64_t streamed_weights = 0;
  // For up to 16 rows, a block takes this many columns of quantised weights, and loads them this many steps
  // ahead.
  int64_t narrow_gemm_columns = 0;
  int64_t narrow_gemm_stages = 0;
  // From this many columns, aligning a product's rows gains more than it costs to copy the result out.
  int64_t padded_gemm_columns = 0;

  void set(std::string_view name, int64_t value);  // A UserError lists the names.
};

// Of the processor that the compiler runs on.
int host_vector_bytes();

struct Machine {
  std::string name;    // As the command line spells it.
  std::string tag;     // An identifier that keeps its code apart from other machines' in one library.
  std::string triple;  // LLVM's.
  Features features = 0;
  Costs costs = {};
  std::string processor = name;  // LLVM's name.

  std::string architecture() const { return triple.substr(0, triple.find('-')); }
};

// The machines of one library, best first. They share one schedule and one form of the weights.
struct Machines {
  std::vector<Machine> all;

  const Costs& costs() const { return all.front().costs; }
  bool all_have(Features features) const;
  bool any_has(Features features) const;
};

}  // namespace ingot
