// Factorisations, one matrix at a time.
#include "compiler/graph/compose.h"
#include "compiler/ops/composites/matrix_operation.h"
#include "compiler/ops/subscripts.h"
#include "compiler/targets/cpu/call_source.h"

namespace ingot::codegen::cpu {
namespace {

using enum MatrixOperation::Method;

class MatrixKernel final : public LibraryKernel {
 public:
  MatrixKernel() : LibraryKernel("factorisation", MatrixOperation::kind) {}

  Lowered lower(const Application& application, const Selection& selection) const override {
    const auto& operation = application.operation<MatrixOperation>();
    if (operation.method() == rotations) return Declined{"its spectra are found without rotations"};
    if (operation.is_small(application, selection.machines.costs()))
      return Declined{"its matrices are small"};
    return operation.with_columns_as_rows(
        application, [&](const prim::Composite& node, const TensorType& result) {
          return call(application.builder(), node, result.shape, result.dtype);
        });
  }

  void emit(CallSource& source) const override {
    const step::LibraryCall& call = source.call();
    const auto& operation = call.operation<MatrixOperation>();
    const Shape& sizes = source.operand(0).sizes;
    const int batch = operation.batch_rank(static_cast<int>(sizes.size()));
    Fields fields{{"count", source.scalar(product(first_of(sizes, batch)))}};
    const auto size = [&](const char* name, const Operand& of, int axis) {
      fields.emplace_back(name, source.scalar(of.sizes.at(batch + axis)));
    };
    const auto flag = [&](const char* name, bool value) {
      fields.emplace_back(name, source.scalar(boolean(value)));
    };
    const auto addresses = [&](const std::vector<const char*>& names) {
      const size_t given = call.operands.size();
      for (size_t i = 0; i < given + call.results.size(); ++i)
        fields.emplace_back(names.at(i),
                            source.address(i < given ? call.operands[i] : call.results[i - given]));
    };
    const auto invoke = [&](std::string_view function, bool has_type = true) {
      const std::string type = fmt::format("<{}>", source_name_of(source.type_of(source.operand(0))));
      source.invoke("kernels/cpu/linear_algebra.h", std::string(function) + (has_type ? type : ""), fields);
    };
    const Operand &first = source.operand(0), &result = call.result();
    switch (operation.method()) {
      case lu:
        size("rows", first, 0), size("columns", first, 1), addresses({"in", "factors", "pivots"});
        return invoke("lu_factor");
      case row_order:
        size("steps", first, 0), size("rows", result, 0), addresses({"pivots", "order"});
        return invoke("row_order", false);
      case cholesky: size("side", first, 0), addresses({"in", "factor"}); return invoke("cholesky");
      case solve_triangular:
        size("side", first, 0), size("columns", result, 1), addresses({"triangle", "right", "solution"});
        flag("is_upper", operation.options().is_upper),
            flag("has_unit_diagonal", operation.options().has_unit_diagonal);
        return invoke("solve_triangular");
      case householder:
        size("vectors", first, 0), size("length", first, 1), addresses({"in", "factors", "scales"});
        return invoke("householder_factor");
      case reflect:
        size("steps", first, 0), size("vectors", result, 0), size("length", result, 1);
        addresses({"factors", "scales", "in", "out"}),
            flag("is_transposed", operation.options().is_transposed);
        return invoke("reflect");
      case rotations: return;  // It is declined.
      case eigensystem:
        size("side", first, 0), addresses({"in", "values", "vectors"});
        return invoke("symmetric_eigensystem", false);
      case singular_system:
        size("rows", first, 0), size("columns", first, 1), addresses({"in", "values", "left", "right"});
        flag("is_full", operation.options().is_full);
        return invoke("singular_system", false);
    }
  }
};

}  // namespace

const Implementation& matrix_kernel() { return instance_of<MatrixKernel>(); }

}  // namespace ingot::codegen::cpu
