// The order of 4-bit weights that PyTorch packed for a CPU. It depends on that CPU, which the file does not
// name.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot::aten {

// The weights lie in blocks of columns, each [depth][bytes]. A byte of a whole block holds a column
// from each of its halves if the packing machine had wide vectors, and any other byte two neighbours.
struct ColumnBlocks {
  int64_t width;
  bool pairs_halves;

  // The byte of a column's code, and which half of it.
  template <class Number>
  std::pair<Number, Number> place(Number column, Number k, int64_t columns, int64_t depth,
                                  bool is_whole) const {
    const int64_t bytes = (is_whole ? width : columns % width) / 2;
    const Number start = column / width * (width / 2 * depth) + k * bytes, within = column % width;
    if (is_whole && pairs_halves) return {start + within % bytes, within / bytes};
    return {start + within / 2, within % 2};
  }
};

// What the codes and `factors` show it to be. Where they do not tell, it is this machine's, as eager assumes.
ColumnBlocks find_column_blocks(Tensor packed, Tensor factors, int64_t columns, int64_t depth, int64_t group);

}  // namespace ingot::aten
