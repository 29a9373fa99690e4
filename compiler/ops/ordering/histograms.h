// Histograms of floats. Each bin includes its lower edge, and the last one its upper edge too.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// The outer edges, in the values' type. Where there is none, the data's extremes serve.
struct BinRange {
  Expr low, high;
};

// Counts (int64) a vector's values in bins of equal width, without a search.
Tensor even_histogram(Tensor x, Expr bins, std::optional<BinRange> range);

// Along one dimension: the `edges`, or else `count` bins of equal width.
struct Bins {
  std::optional<Tensor> edges = {};
  Expr count = 0;
  std::optional<BinRange> range = {};
};

struct Histogram {
  Tensor counts;
  Tensors edges;
};

// Counts the rows of `points`, [count, dimensions], or sums their weights.
Histogram histogram(Tensor points, const std::vector<Bins>& bins, std::optional<Tensor> weight);

Tensor density_of(const Histogram& histogram);

}  // namespace ingot
