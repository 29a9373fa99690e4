// Batches of matrices, as the factorisations take them: the last two axes of a tensor.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

void expect_matrices(Tensor x);  // Of float32 or float64.
void require_square(Tensor x);

Shape batch_shape(Tensor x);
Tensor transposed(Tensor x);
Tensor identities(Tensor like, Expr rows, Expr columns);  // With the batch and the type of `like`.
Tensor diagonals(Tensor x);

// Broadcasts their batches together.
std::pair<Tensor, Tensor> with_common_batch(Tensor a, Tensor b);

// A place in a batch of matrices, or of vectors.
class Place {
 public:
  Place(const Index& index, int rank) : batch_(index.begin(), index.end() - rank), index_(index) {}

  Expr row() const { return index_[batch_.size()]; }
  Expr column() const { return index_.back(); }
  // An element of another tensor with the same batch.
  Expr of(Tensor x, const Index& within = {}) const;

 private:
  Index batch_, index_;
};

// A loop over rows or columns. That of a small matrix is unrolled, so that its layout lasts between steps.
Tensors repeat_along_side(Expr count, const Tensors& initial,
                          const std::function<Tensors(Expr, const Tensors&)>& step);

// Stored, since each step of a factorisation reads the one before it several times.
Tensor for_each_matrix(Tensor like, const Shape& sizes, const std::function<Expr(const Place&)>& element);

}  // namespace ingot
