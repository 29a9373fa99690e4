// Table look-ups: embeddings, bags of them and one-hot rows.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

void check_rows(Tensor table, Tensor indices);  // Each index names a row, counted from the front.

Tensor embedding(Tensor table, Tensor indices);

// In int64, along a new last axis. Without `classes`, the largest element is the last class.
Tensor one_hot(Tensor x, std::optional<Expr> classes);

enum class BagMode : uint8_t { sum, mean, max };

struct BagOptions {
  BagMode mode = BagMode::sum;
  std::optional<Tensor> weights = {};  // One for each index.
  bool has_last_offset = false;        // The offsets end with where the last bag ends.
  Expr skipped_row = -1;               // None, if negative.
};

// Folds the rows of each run of `indices` that starts at one of `offsets`. An empty bag gives zeros.
Tensor embedding_bag(Tensor table, Tensor indices, Tensor offsets, const BagOptions& options);

}  // namespace ingot
