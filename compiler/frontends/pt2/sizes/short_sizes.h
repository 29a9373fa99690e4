// torch.export takes dynamic sizes, and the count of torchvision's nms, to be 2 or more. It so holds a size
// such as min(2, n) to be constant, and records no guard for it, although a smaller input makes it shorter.
// The model may have used the size as a number, which is then bare in the file.
#pragma once

#include "compiler/frontends/pt2/file/exported.h"
#include "compiler/graph/builder.h"

namespace ingot::pt2 {

class ShortSizes {
 public:
  // An exact program was traced without that assumption.
  explicit ShortSizes(bool is_exact) : is_exact_(is_exact) {}

  // Refuses the calls in which `size`, ingot's own formula, is shorter than the file has it.
  void guard(Builder& builder, const Recorded& recorded, Expr size) const;

  // For a size from data that tracing took to be 2 or more.
  void note_count(Expr count);

  // Whether an assertion says no more than that.
  bool only_bounds_counts(const Builder& builder, Expr condition) const;

 private:
  bool is_count(Expr symbol) const;
  Expr with_traced_sizes(Expr size, const std::function<Expr(Expr)>& replace) const;

  bool is_exact_;
  Exprs counts_;
};

}  // namespace ingot::pt2
