// A factorisation, or a step that uses one, for a batch of matrices.
#pragma once

#include "compiler/graph/operation.h"
#include "compiler/support/machine.h"

namespace ingot {

// Its operands and results all start with the same batch axes. compiler/ops/linear_algebra defines each
// method.
class MatrixOperation final : public Operation {
 public:
  static constexpr std::string_view kind = "matrix_operation";
  enum class Method : uint8_t {
    lu,
    row_order,
    cholesky,
    solve_triangular,
    householder,
    reflect,
    rotations,
    eigensystem,
    singular_system
  };
  struct Options {
    bool is_upper = false, has_unit_diagonal = false, is_transposed = false, is_full = false;
    bool records_rotation = false;  // In a square below each matrix, which does not decide the angles.
  };
  // The same results from simpler operations. It must capture no tensor or size.
  using BySteps = std::function<Tensors(const Application&)>;

  MatrixOperation(Method method, Options options, BySteps by_steps)
      : method_(method), options_(options), by_steps_(std::move(by_steps)) {}

  Method method() const { return method_; }
  const Options& options() const { return options_; }
  int batch_rank(int first_operands_rank) const {
    return first_operands_rank - (method_ == Method::row_order ? 1 : 2);
  }

  // For kernels.

  bool is_spectral() const { return method_ == Method::eigensystem || method_ == Method::singular_system; }
  bool works_on_columns() const {
    return method_ != Method::lu && method_ != Method::row_order && method_ != Method::solve_triangular;
  }
  bool is_small(const Application& application, const Costs& costs) const;  // Then it is better composed.
  // The results of a kernel that takes and gives columns as rows, where the method works on those.
  using Kernel = std::function<Tensors(const prim::Composite& node, const TensorType& result)>;
  Tensors with_columns_as_rows(const Application& application, const Kernel& kernel) const;

  std::string_view name() const override { return kind; }
  std::string attributes() const override;
  Tensors compose(const Application& application) const override { return by_steps_(application); }
  Tensors batched(const Application& one, const Tensors& operands) const override;
  Expr work(const std::vector<Shape>& operands, const Shape& result) const override;

 private:
  Method method_;
  Options options_;
  BySteps by_steps_;
};

Tensors apply_to_matrices(MatrixOperation operation, const Tensors& operands,
                          const std::vector<TensorType>& results);

}  // namespace ingot
