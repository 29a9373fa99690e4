// Factorisations, with a crew of threads for each matrix (kernels/cuda/matrices).
#include "compiler/graph/compose.h"
#include "compiler/ops/composites/matrix_operation.h"
#include "compiler/ops/subscripts.h"
#include "compiler/targets/cuda/routines.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;
using enum MatrixOperation::Method;

// A warp takes each column, so few long ones are better left to reductions over the whole GPU.
Expr has_few_long_columns(const Shape& sizes) {
  constexpr int64_t slenderness = 32, fewest = 64;
  return sizes.end()[-2] > slenderness * max(sizes.back(), fewest);
}

// Whether it reflects or rotates.
bool is_orthogonal(const MatrixOperation& operation) {
  return operation.works_on_columns() && operation.method() != cholesky;
}

std::string work_of(const MatrixOperation& operation, bool is_held) {
  const std::string_view way = is_held ? "" : "_by_panels";
  const MatrixOperation::Options& options = operation.options();
  switch (operation.method()) {
    case lu: return format("lu_factor{}", way);
    case cholesky: return format("cholesky{}", way);
    case solve_triangular:
      return format("solve_triangular{}<{}, {}>", way, options.is_upper, options.has_unit_diagonal);
    case householder: return format("householder_factor{}", way);
    case reflect: return format("reflect{}<{}>", way, options.is_transposed);
    default: return "orthogonalise";
  }
}

class MatrixKernel final : public LibraryKernel {
 public:
  MatrixKernel() : LibraryKernel("factorisation", MatrixOperation::kind) {}

  Lowered lower(const Application& application, const Selection& selection) const override {
    const auto& operation = application.operation<MatrixOperation>();
    if (operation.is_spectral()) return Declined{"it is found by rotations"};
    if (operation.is_small(application, selection.machines.costs()))
      return Declined{"its matrices are small"};
    Builder& builder = application.builder();
    const auto by_kernel = [&] {
      return operation.with_columns_as_rows(application,
                                            [&](const prim::Composite& node, const TensorType& result) {
                                              return call(builder, node, result.shape, result.dtype);
                                            });
    };
    if (!is_orthogonal(operation)) return by_kernel();
    return builder.cond(
        has_few_long_columns(application.result().shape()), [&] { return operation.compose(application); },
        by_kernel);
  }

  void emit(RoutineSource& source) const override {
    const auto& operation = source.library_call().operation<MatrixOperation>();
    const DType type = source.type_of(source.library_call().result());
    const std::string header = is_orthogonal(operation) ? "kernels/cuda/matrices/reflecting_panels.h"
                                                        : "kernels/cuda/matrices/panels.h";
    const auto add_kernel = [&](const std::string& statement) {
      return source.add_kernel(header, "const __grid_constant__ MatrixProblem problem", statement,
                               "most_crew_threads");
    };
    source.include_on_host("runtime/cuda/launchers/matrices.h");
    if (operation.method() == row_order) {
      constexpr int threads = 128;
      const std::string blocks =
          source.host().scalar(ceil_div(product(source.library_call().result().sizes), threads));
      return source.call(format("launch_problem<MatrixProblem>(call, {{{}, {}, {}}}, {})",
                                add_kernel("row_order(problem);"), threads, blocks, problem_text(source)));
    }
    const auto add_crew = [&](bool is_held) {
      return add_kernel(format("Crew<{}, {}>(problem).run([](auto& crew) {{ {}(crew); }});",
                               source_name_of(type), is_held, work_of(operation, is_held)));
    };
    source.invoke("factorise", {{"problem", problem_text(source)},
                                {"element_bytes", std::to_string(byte_size(type))},
                                {"rotates", source.host().scalar(boolean(operation.method() == rotations))},
                                {"held_kernel", add_crew(true)},
                                {"in_place_kernel", add_crew(false)}});
  }

 private:
  // The last operand is the one that becomes the result.
  static std::string problem_text(RoutineSource& source) {
    const step::LibraryCall& call = source.library_call();
    const auto& operation = call.operation<MatrixOperation>();
    const Shape& sizes = call.result().sizes;
    const int batch = operation.batch_rank(static_cast<int>(sizes.size()));
    const Expr rows = sizes[batch], columns = operation.method() == row_order ? 1 : sizes.back();
    Expr steps = min(rows, columns);
    if (operation.method() == row_order || operation.method() == reflect)
      steps = source.operand(0).sizes[batch];
    if (operation.method() == rotations)
      steps = operation.options().records_rotation ? columns - rows : columns;
    Printer& host = source.host();
    Fields fields{{"in", source.address(call.operands.back())},
                  {"out", source.address(call.result())},
                  {"count", host.scalar(product(first_of(sizes, batch)))},
                  {"rows", host.scalar(rows)},
                  {"columns", host.scalar(columns)},
                  {"steps", host.scalar(steps)}};
    if (call.operands.size() > 1) fields.emplace_back("factors", source.address(call.operands[0]));
    if (call.operands.size() > 2) fields.emplace_back("scales", source.address(call.operands[1]));
    if (call.results.size() > 1) fields.emplace_back("notes", source.address(call.results[1]));
    return designated(fields);
  }
};

}  // namespace

const Implementation& matrix_kernel() { return instance_of<MatrixKernel>(); }

}  // namespace ingot::codegen::cuda
