// Sorts, selections, scans and compaction of dense rows. It includes no system header.
#pragma once

#include "runtime/cuda/launch.h"

namespace ingot::cuda {

// The first `keep` of each row's stable order, or with `ranks` the one of that rank. The kernels are those of
// kernels/cuda/sort; one that the sizes rule out is left unset.
struct SortRows {
  int network = -1, block = -1, histogram = -1, pass = -1, bests = -1, select = -1, clear = -1;
  const void* keys;
  const i64* ranks = nullptr;
  void* values;
  i64* positions = nullptr;
  i64 rows, length, keep, key_bytes;
};
bool sort_rows(rt::Call* call, const SortRows& job);

// The kernels are those of kernels/cuda/scan.
struct ScanRows {
  int scan;
  const void* in;
  void* out;
  i64 rows, length;
  i64 element_bytes;  // Of the wider of `in` and `out`.
  int clear;
};
bool scan_rows(rt::Call* call, const ScanRows& job);

struct ScanColumns {
  int scan;
  const void* in;
  void* out;
  i64 matrices, length, width;
};
bool scan_columns(rt::Call* call, const ScanColumns& job);

struct FindTrue {
  int find, clear;
  const bool* mask;
  i64* positions;
  i64 length, count;
};
bool find_true(rt::Call* call, const FindTrue& job);

}  // namespace ingot::cuda
